package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestApplyScripts(t *testing.T) { runOfflineScripts(t, "testdata/apply") }

// runOfflineScripts gives each script the files of testdata/offline, the same served at $URL, and the command exitcode.
func runOfflineScripts(t *testing.T, dir string) {
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			server := httptest.NewServer(http.FileServer(http.Dir(env.WorkDir)))
			env.Defer(server.Close)
			env.Setenv("URL", server.URL)
			return os.CopyFS(env.WorkDir, os.DirFS("testdata/offline"))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exitcode N ARGUMENT... runs attestgate and demands that exit code.
			"exitcode": func(ts *testscript.TestScript, _ bool, args []string) {
				code := 0
				if exit, ok := errors.AsType[*exec.ExitError](ts.Exec("attestgate", args[1:]...)); ok {
					code = exit.ExitCode()
				}
				if strconv.Itoa(code) != args[0] {
					ts.Fatalf("exit code %d, want %s", code, args[0])
				}
			},
		},
	})
}
