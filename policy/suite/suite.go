// Package suite runs kyverno-test.yaml files. [Find] lists them and [Run] runs them.
// A suite cannot pass by testing nothing: see [Check].
package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/attestgate/attestgate/policy"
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
	File string
	// Err is why the test could not run, or not all of it. Its last check then says so too.
	Err      error
	Checks   []Check
	Warnings []string

	// rules are the test's validate and image rules, and violated those that a check saw fail.
	rules, violated []ruleName
}

type ruleName struct{ policy, rule string }

func nameOf(rule *policy.Rule) ruleName { return ruleName{rule.Policy.Key(), rule.Origin} }

// The results of a [Check].
const (
	Pass = "Pass"
	Fail = "Fail"
)

// Check is one expectation held against one resource. Its JSON is that of Kyverno's CLI. A rule
// that never applied meets an expected skip, is noted for an expected pass, and fails any other.
type Check struct {
	ID       int    `json:"ID"`
	Policy   string `json:"POLICY"`
	Rule     string `json:"RULE"`
	Resource string `json:"RESOURCE"`
	Result   string `json:"RESULT"`
	// Reason is short, Message is the rule's own, and Diff leads from the expected object to the actual one.
	Reason  string `json:"REASON"`
	Message string `json:"MESSAGE,omitempty"`
	Diff    string `json:"DIFF,omitempty"`
	// Position is the test file, with the line of a check that failed or is noted.
	Position string `json:"FILE"`
	// Noted marks a check that passed although it tested nothing.
	Noted bool `json:"-"`
}

func (r *Report) add(check Check, line int) {
	check.ID, check.Position = len(r.Checks)+1, offline.Position(r.File, line)
	r.Checks = append(r.Checks, check)
}

// Find returns the files called name at any depth in some folders. A path to a file stands for itself.
func Find(name string, paths ...string) (files []string, err error) {
	for _, path := range paths {
		found, err := offline.Walk(path, func(file string) bool { return file == name }, func(folder string) bool { return folder == ".git" })
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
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
	for i, report := range reports {
		if report.Err != nil {
			reports[i].add(Check{Result: Fail, Reason: "Invalid test", Message: report.Err.Error()}, 0)
		}
	}
	return reports
}

// runDocument runs one test.
func runDocument(ctx context.Context, d *offline.Document, opts Options) Report {
	t, err := load(ctx, d, opts)
	if err != nil {
		return Report{File: d.File, Err: err}
	}
	report, lineOf := Report{File: d.File, Warnings: t.bundle.Warnings}, d.Lines()
	for _, p := range t.bundle.Policies {
		for _, rule := range p.Rules {
			if rule.Type == policy.ValidateRule || rule.Type == policy.ImageRule {
				report.rules = append(report.rules, nameOf(rule))
			}
		}
	}
	for i := range t.Results {
		checks, err := t.check(ctx, &t.Results[i])
		if err != nil {
			report.Err = errors.Join(report.Err, d.Errorf([]string{"results", strconv.Itoa(i)}, "%w", err))
		}
		for _, check := range checks {
			line := 0
			if check.Result == Fail || check.Noted {
				line = lineOf("results", strconv.Itoa(i))
			}
			report.add(check, line)
		}
	}
	report.violated = t.violated
	if report.Err == nil && len(report.Checks) > 0 && t.found == 0 {
		report.Err = d.Errorf([]string{"results"}, "no result names a resource and a rule of this test, so it tests nothing")
	}
	return report
}

// failUnviolated adds a failed check, to the first test that loads it, for each rule that no test violates.
func failUnviolated(reports []Report) {
	covered := map[ruleName]bool{}
	for _, report := range reports {
		for _, name := range report.violated {
			covered[name] = true
		}
	}
	for i, report := range reports {
		for _, name := range report.rules {
			if !covered[name] {
				covered[name] = true
				reports[i].add(Check{Policy: name.policy, Rule: name.rule, Result: Fail, Reason: "No test violates this rule"}, 0)
			}
		}
	}
}
