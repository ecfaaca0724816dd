package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify"
)

// offlineFlags are the flags that apply and test share.
type offlineFlags struct {
	registryFlags
	now, gitBranch, format       string
	plain, detailed, useRegistry bool
	formats                      []string
}

func (f *offlineFlags) register(cmd *cobra.Command, formatShorthand string, formats ...string) {
	flags := cmd.Flags()
	f.registryFlags.register(flags)
	f.formats = formats
	flags.StringVarP(&f.format, "output-format", formatShorthand, "", "print results as "+strings.Join(formats, ", "))
	flags.StringVar(&f.now, "now", "", "fix the policies' clock at this `time`, such as 2030-01-02T15:04:05Z")
	flags.StringVarP(&f.gitBranch, "git-branch", "b", "", "`branch` to read when a path is a Git repository's URL")
	flags.BoolVar(&f.plain, "remove-color", false, "use no colour, even on a terminal")
	flags.BoolVar(&f.detailed, "detailed-results", false, "add each rule's message to the table")
	flags.BoolVar(&f.useRegistry, "registry", false, "read images from their registries even in a test that has imageLayouts")
	flags.IntP("v", "v", 0, "")
	// These fail only for a flag that was not declared just above.
	_ = flags.MarkHidden("v")
	_ = cmd.RegisterFlagCompletionFunc("output-format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

// start checks the flags and returns the policies' clock.
func (f *offlineFlags) start() (func() time.Time, error) {
	if f.format = strings.ToLower(f.format); f.format != "" && !slices.Contains(f.formats, f.format) {
		return nil, fmt.Errorf("--output-format %q is none of %s", f.format, strings.Join(f.formats, ", "))
	}
	if f.now == "" {
		return time.Now, nil
	}
	now, err := time.Parse(time.RFC3339, f.now)
	if err != nil {
		return nil, fmt.Errorf("--now %q is not a time such as 2030-01-02T15:04:05Z", f.now)
	}
	return func() time.Time { return now }, nil
}

// columns leaves out a table's last column, which has the messages, unless they are asked for.
func (f *offlineFlags) columns(rows [][]string) [][]string {
	for i, row := range rows {
		if !f.detailed {
			rows[i] = row[:len(row)-1]
		}
	}
	return rows
}

// engine returns one that reads images from the layouts if there are any, and else from their registries.
func (f *offlineFlags) engine(now func() time.Time, layouts map[string]string) (policy.Engine, error) {
	opts, err := f.options()
	if err != nil {
		return policy.Engine{}, err
	}
	opts.Registry.Layouts, opts.Registry.Offline = layouts, len(layouts) > 0 && !f.useRegistry
	verifier, err := verify.New(opts)
	return policy.Engine{Now: now, Verifier: verifier}, err
}
