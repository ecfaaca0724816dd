// Release packs attestgate binaries, each for the platform it was built for.
// make dist and make image run it.
//
//	release archives DIR VERSION BINARY...    archives in DIR, and checksums of all that are there
//	release image DIR REFERENCE BINARY...     an OCI layout in DIR, pushed to REFERENCE unless that is ""
package main

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"time"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	commands := map[string]func(string, string, []binary) error{"archives": writeArchives, "image": writeImage}
	if len(args) < 4 || commands[args[0]] == nil {
		return errors.New("want archives or image, a folder, a version or reference, and binaries")
	}
	var binaries []binary
	for _, path := range args[3:] {
		info, err := buildinfo.ReadFile(path)
		if err != nil {
			return err
		}
		b := binary{path: path, settings: map[string]string{}}
		for _, setting := range info.Settings {
			b.settings[setting.Key] = setting.Value
		}
		binaries = append(binaries, b)
	}
	return commands[args[0]](args[1], args[2], binaries)
}

// binary is a program and what the go command recorded of its build.
type binary struct {
	path     string
	settings map[string]string
}

// time is that of the commit, so that packing a binary again gives the same bytes.
func (b binary) time() time.Time {
	if committed, err := time.Parse(time.RFC3339, b.settings["vcs.time"]); err == nil {
		return committed
	}
	return time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // a zip file cannot hold Unix's zero
}
