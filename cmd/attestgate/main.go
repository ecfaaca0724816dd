// Attestgate is a Kubernetes admission gate for signed images and Kyverno
// policies, and the command line that asks the same questions offline.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process even if a command ignores the first.
	context.AfterFunc(ctx, stop)

	err := newRootCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	exit := &exitError{code: 1, cause: err}
	errors.As(err, &exit)
	if exit.cause != nil {
		fmt.Fprint(os.Stderr, indented("", "Error: "+exit.cause.Error()))
	}
	return exit.code
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "attestgate",
		Short:         "Admit only verified images, and run Kyverno policies",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newServeCommand(), newUnregisterCommand(), newApplyCommand(), newTestCommand(),
		newVerifyCommand(), newVerifyAttestationCommand(), newPinCommand(), newExplainCommand(), newVersionCommand())
	return root
}

// exitError sets the exit code. A nil cause means the command has already said why.
type exitError struct {
	code  int
	cause error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.cause.Error()
}

func (e *exitError) Unwrap() error { return e.cause }
