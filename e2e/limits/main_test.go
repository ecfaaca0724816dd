//go:build limits && linux

// Package limits tries inputs at and just past the limits of docs/limits.md, each in
// a process of its own whose memory and CPU time are capped, and prints what they cost.
package limits

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/webhook"
)

const (
	memoryCap = 6 << 30
	cpuCap    = 60 // seconds
	wallCap   = 5 * time.Minute
)

func TestMain(m *testing.M) {
	switch args := os.Args[1:]; {
	case len(args) > 0 && args[0] == "capped":
		capped(args[1:])
	case len(args) > 0 && args[0] == "handle":
		handle(args[1], args[2], args[3])
	default:
		os.Exit(m.Run())
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// capped runs a command and prints its cost last. It stands between the two because
// Linux counts a parent's peak memory, which the inputs make large, towards its child's.
func capped(args []string) {
	for resource, limit := range map[int]uint64{syscall.RLIMIT_DATA: memoryCap, syscall.RLIMIT_CPU: cpuCap} {
		must(0, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit, Max: limit}))
	}
	ctx, cancel := context.WithTimeout(context.Background(), wallCap)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stdout
	_ = cmd.Run() // the exit code is printed
	state := cmd.ProcessState
	fmt.Printf("\nexit %d\n%.2f s, %d MiB", state.ExitCode(), (state.UserTime() + state.SystemTime()).Seconds(), state.SysUsage().(*syscall.Rusage).Maxrss>>10)
}

// handle puts one AdmissionReview to the webhook's handler, and fails unless it is allowed.
func handle(policies, review, path string) {
	set := policy.NewSet(must(offline.LoadPolicies(context.Background(), policies)).Policies, nil)
	handler := &webhook.Handler{Engine: &policy.Engine{Verifier: must(verify.New(verify.Options{}))}, Policies: func() *policy.Set { return set }}
	body, reply := must(os.Open(review)), httptest.NewRecorder()
	request := httptest.NewRequest(http.MethodPost, path, body)
	request.ContentLength = must(body.Stat()).Size()
	handler.ServeHTTP(reply, request)
	if fmt.Printf("%d %.2000s", reply.Code, reply.Body); !strings.Contains(reply.Body.String(), `"allowed":true`) {
		os.Exit(1)
	}
}

// trial is a limit: the command for a size, the sizes on both sides, and the words of the refusal.
type trial struct {
	name     string
	at, past int
	// refusal is empty if the larger size must pass too.
	refusal string
	command func(in inputs, size int) []string
}

type inputs struct{ *testing.T }

func (in inputs) file(text string) string {
	path := filepath.Join(in.TempDir(), "input.yaml")
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// cost runs a command that must pass, or with a refusal exit with 1 and those words.
func (in inputs) cost(command []string, refusal string) string {
	cmd := exec.Command(os.Args[0], append([]string{"capped"}, command...)...)
	cmd.Env = []string{"HOME=" + in.TempDir(), "GOMAXPROCS=2"}
	output := string(must(cmd.Output()))
	last := strings.LastIndexByte(output, '\n')
	if !strings.HasSuffix(output[:last], fmt.Sprint("\nexit ", min(1, len(refusal)))) || !strings.Contains(output, refusal) {
		in.Errorf("want %q, got %.1000s\n...%s", refusal, output, output[max(0, last-200):])
	}
	return output[last+1:]
}

func TestLimits(t *testing.T) {
	table := "| Limit | At a tenth | At it | Just past it |\n|---|---|---|---|\n"
	for _, c := range trials {
		t.Run(c.name, func(t *testing.T) {
			in := inputs{t}
			table += fmt.Sprintf("| %s | %s | %s | %s |\n", c.name,
				in.cost(c.command(in, c.at/10), ""), in.cost(c.command(in, c.at), ""), in.cost(c.command(in, c.past), c.refusal))
		})
	}
	fmt.Print(table)
}
