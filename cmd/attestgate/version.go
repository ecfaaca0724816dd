package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	_ "time/tzdata" // policies name time zones, and neither the image nor Windows has their files

	"github.com/spf13/cobra"
)

// version is set by make dist and make image. Other builds have the one that the go command recorded.
var version string

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version of this program",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			build, _ := debug.ReadBuildInfo()
			_, err := fmt.Fprintln(cmd.OutOrStdout(), describeBuild(version, cmp.Or(build, &debug.BuildInfo{})))
			return err
		},
	}
}

func describeBuild(release string, build *debug.BuildInfo) string {
	var commit string
	for _, setting := range build.Settings {
		switch {
		case setting.Key == "vcs.revision":
			commit = fmt.Sprintf(", commit %.12s%s", setting.Value, commit)
		case setting.Key == "vcs.modified" && setting.Value == "true":
			commit += " with changes"
		}
	}
	return fmt.Sprintf("attestgate %s (%s, %s/%s%s)",
		cmp.Or(release, build.Main.Version, "(devel)"), runtime.Version(), runtime.GOOS, runtime.GOARCH, commit)
}
