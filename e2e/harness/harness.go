// Package harness runs the real programs that end-to-end tests need: etcd,
// kube-apiserver, cosign and the attestgate binary. make tools installs them.
//
// Call [Main] from TestMain, then start with [Shared] and [Cluster.StartGate].
package harness

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const (
	binaryVariable = "ATTESTGATE_BINARY"
	// patience is how long anything may take on a busy machine before a test fails.
	patience = 60 * time.Second
)

// Main builds the binary, runs the tests where only loopback can be reached if
// the system allows that, stops the shared cluster and exits.
func Main(m *testing.M) {
	if os.Getenv(binaryVariable) == "" {
		binary := Path("bin", "attestgate")
		if out, err := exec.Command("go", "build", "-C", Path(), "-o", binary, "./cmd/attestgate").CombinedOutput(); err != nil {
			fatal(fmt.Errorf("build attestgate: %w\n%s", err, out))
		}
		os.Setenv(binaryVariable, binary)
	}
	if err := isolate(); err != nil {
		fatal(err)
	}
	code := m.Run()
	if shared != nil {
		shared.stop()
	}
	os.Exit(code)
}

func fatal(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// Path returns a path inside the repository.
func Path(elements ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", ".."}, elements...)...)
}

// Binary returns the attestgate binary under test.
func Binary() string { return os.Getenv(binaryVariable) }

// Tool returns an installed program, such as kubectl, helm, cosign2 or cosign3.
func Tool(t testing.TB, name string) string {
	t.Helper()
	tools := os.Getenv("ATTESTGATE_TOOLS")
	if tools == "" {
		tools = Path(".tools")
	}
	program := filepath.Join(tools, "bin", name)
	if _, err := os.Stat(program); err != nil {
		t.Fatalf("%v: run make tools", err)
	}
	return program
}

// Run runs a command and returns its standard output. The error holds its standard error.
func Run(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, &stderr)
	}
	return string(out), err
}

// Eventually fails the test unless check returns nil before long.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still after %v: %v", patience, err)
		}
		time.Sleep(pause)
	}
}

// Refused returns nil if err is an error that holds each of the words.
func Refused(err error, words ...string) error {
	if err == nil {
		return fmt.Errorf("admitted, want a refusal with %q", words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			return fmt.Errorf("the refusal lacks %q: %w", word, err)
		}
	}
	return nil
}

// Must fails the test at once on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The ports are below the kernel's own range, from which it could give one to another socket before it is used.
const firstPort, ports = 20_000, 12_000

var portsTaken atomic.Int32

// FreeAddress returns a loopback address that nothing listens on, and that it has not returned before.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for portsTaken.Load() < ports {
		// Test programs that share a network start far apart.
		address := fmt.Sprint("127.0.0.1:", firstPort+(os.Getpid()*997+int(portsTaken.Add(1)))%ports)
		if listener, err := net.Listen("tcp", address); err == nil {
			Must(t, listener.Close())
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

// ReadFile returns the text of a file.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	return string(text)
}

// WriteFile puts text in a new temporary file and returns its path.
func WriteFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
