// Package suite runs kyverno-test.yaml files. [Find] lists them and [Run] runs them.
// A suite cannot pass by testing nothing: see [Check].
package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/policy/internal/parallel"
	"github.com/attestgate/attestgate/policy/offline"
)

// FileName is what test files are called by default.
const FileName = "kyverno-test.yaml"

// Options configures a run.
type Options struct {
	// Strict fails what would be noted, and any validate or image rule that no test violates.
	Strict bool
	// Selector picks the checks to make.
	Selector Selector
	// Engine returns the clock and the verifier for a test, given its OCI layouts by image reference.
	Engine func(layouts map[string]string) (policy.Engine, error)
	// Done, if set, is called as each file is finished, from any goroutine.
	Done func()
}

// Report is the outcome of one test.
type Report struct {
	File, Name string
	// Err is why the test could not run.
	Err      error
	Checks   []Check
	Warnings []string

	// rules tells of each validate and image rule whether a check saw it violated.
	rules map[ruleName]bool
}

type ruleName struct{ policy, rule string }

// Check is one expectation held against one resource.
type Check struct {
	Policy, Rule, Resource string
	// Got is empty if the rule never applied. That meets an expected skip, is noted
	// for an expected pass, and fails any other expectation.
	Want, Got wgpolicy.Outcome
	OK        bool
	// Noted marks a check that is OK although it tested nothing.
	Noted bool
	// Reason is short, Message is the rule's own, and Diff leads from the expected object to the actual one.
	Reason, Message, Diff string
	// Line is where the test file states a check that failed or is noted.
	Line int
}

// OK reports whether the test ran and met every expectation.
func (r Report) OK() bool {
	return r.Err == nil && !slices.ContainsFunc(r.Checks, func(c Check) bool { return !c.OK })
}

// Find returns the files called name at any depth in some folders. A path to a file stands for itself.
func Find(name string, paths ...string) ([]string, error) {
	var files []string
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		} else if !info.IsDir() {
			files = append(files, path)
			continue
		}
		err = filepath.WalkDir(path+string(filepath.Separator), func(file string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == ".git" && entry.IsDir() {
				return fs.SkipDir
			} else if err == nil && entry.Name() == name && !entry.IsDir() {
				files = append(files, file)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Run runs test files side by side and returns their reports in order.
func Run(ctx context.Context, files []string, opts Options) []Report {
	groups, _ := parallel.Map(files, func(path string) ([]Report, error) {
		if opts.Done != nil {
			defer opts.Done()
		}
		documents, err := offline.Read(ctx, path)
		if len(documents) == 0 {
			return []Report{{File: path, Err: cmp.Or(err, fmt.Errorf("%s: the file holds no test", path))}}, nil
		}
		var reports []Report
		for _, d := range documents {
			reports = append(reports, runDocument(ctx, d, opts))
		}
		return reports, nil
	})
	reports := slices.Concat(groups...)
	if opts.Strict && opts.Selector == (Selector{}) {
		failUnviolated(reports)
	}
	return reports
}

// runDocument runs one test.
func runDocument(ctx context.Context, d *offline.Document, opts Options) Report {
	report := Report{File: d.File, rules: map[ruleName]bool{}}
	t, err := load(ctx, d, opts)
	if err != nil {
		report.Err = err
		return report
	}
	report.Name, report.Warnings = cmp.Or(t.Metadata.Name, t.Name), t.bundle.Warnings
	for _, p := range t.bundle.Policies {
		for _, rule := range p.Rules {
			if rule.Type == policy.ValidateRule || rule.Type == policy.ImageRule {
				report.rules[ruleName{p.Key(), rule.Origin}] = false
			}
		}
	}
	t.violated = func(rule *policy.Rule) { report.rules[ruleName{rule.Policy.Key(), rule.Origin}] = true }
	root := sync.OnceValue(func() *yaml.Node { return d.Node("results") })
	for i := range t.Results {
		checks, err := t.check(ctx, &t.Results[i])
		if err != nil {
			report.Err = errors.Join(report.Err, d.Errorf([]string{"results", strconv.Itoa(i)}, "%w", err))
		}
		for _, check := range checks {
			if (!check.OK || check.Noted) && root() != nil {
				check.Line = root().Content[i].Line
			}
			report.Checks = append(report.Checks, check)
		}
	}
	if report.Err == nil && len(report.Checks) > 0 && t.found == 0 {
		report.Err = d.Errorf([]string{"results"}, "no result names a resource and a rule of this test, so it tests nothing")
	}
	return report
}

// failUnviolated adds a failed check, to the first test that loads it, for each rule that no test violates.
func failUnviolated(reports []Report) {
	covered := map[ruleName]bool{}
	for _, report := range reports {
		for name, violated := range report.rules {
			covered[name] = covered[name] || violated
		}
	}
	for i := range reports {
		var missed []Check
		for name := range reports[i].rules {
			if !covered[name] {
				covered[name] = true
				missed = append(missed, Check{Policy: name.policy, Rule: name.rule, Want: wgpolicy.Fail, Reason: "No test violates this rule"})
			}
		}
		slices.SortFunc(missed, func(a, b Check) int { return cmp.Or(cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Rule, b.Rule)) })
		reports[i].Checks = append(reports[i].Checks, missed...)
	}
}
