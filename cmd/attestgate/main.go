// Attestgate is a Kubernetes admission gate for signed images and Kyverno
// policies, and the command line that asks the same questions offline.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/attestgate/attestgate/policy/offline"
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
		// Cobra indents its suggestions with a tab, which would be spelt out.
		fmt.Fprint(os.Stderr, indented("", "Error: "+strings.ReplaceAll(exit.cause.Error(), "\n\t", "\n  ")))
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
	root.SetFlagErrorFunc(withUsage)
	for _, cmd := range root.Commands() {
		check := cmd.Args
		cmd.Args = func(cmd *cobra.Command, args []string) error { return withUsage(cmd, check(cmd, args)) }
	}
	return root
}

// withUsage adds how a command is called to an error about its flags or arguments.
func withUsage(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	suggestion := ""
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				names = append(names, "--"+flag.Name)
			}
		})
		suggestion = offline.Suggest("--"+cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), names...)
	}
	return fmt.Errorf("%w%s\nUsage: %s", err, suggestion, cmd.UseLine())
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
