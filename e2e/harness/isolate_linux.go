package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"
)

const isolatedVariable = "ATTESTGATE_ISOLATED"

// isolate runs the test binary again in a network namespace of its own, because
// cosign reaches for public services by default, and exits with its code. A
// process namespace, where allowed, ends every server when a test run dies.
func isolate() error {
	if os.Getenv(isolatedVariable) != "" {
		return raiseLoopback()
	}
	network := []string{"--net"}
	if os.Geteuid() != 0 {
		network = append(network, "--map-root-user")
	}
	for _, flags := range [][]string{slices.Concat(network, []string{"--pid", "--mount-proc", "--kill-child"}), network} {
		if exec.Command("unshare", slices.Concat(flags, []string{"true"})...).Run() != nil {
			continue
		}
		cmd := exec.Command("unshare", slices.Concat(flags, os.Args)...)
		cmd.Env = append(os.Environ(), isolatedVariable+"=1")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
			return err
		}
		os.Exit(cmd.ProcessState.ExitCode())
	}
	fmt.Fprintln(os.Stderr, "unshare is not allowed here: the tests run in this machine's network")
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
