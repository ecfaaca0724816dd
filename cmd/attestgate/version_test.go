package main

import (
	"runtime/debug"
	"strings"
	"testing"
)

func TestVersionComesFromTheReleaseOrElseTheGoCommand(t *testing.T) {
	installed := debug.BuildInfo{Main: debug.Module{Version: "v1.2.3"}}
	edited := debug.BuildInfo{Main: debug.Module{Version: "v1.2.3+dirty"}, Settings: []debug.BuildSetting{
		{Key: "vcs.revision", Value: "0123456789abcdef"}, {Key: "vcs.modified", Value: "true"},
	}}
	for _, c := range []struct {
		release        string
		build          debug.BuildInfo
		prefix, suffix string
	}{
		{"", installed, "attestgate v1.2.3 (go", ")"},
		{"v2.0.0", edited, "attestgate v2.0.0 (go", ", commit 0123456789ab with changes)"},
		{"", debug.BuildInfo{}, "attestgate (devel) (go", ")"},
	} {
		if got := describeBuild(c.release, &c.build); !strings.HasPrefix(got, c.prefix) || !strings.HasSuffix(got, c.suffix) {
			t.Errorf("got %q, want %q...%q", got, c.prefix, c.suffix)
		}
	}
}
