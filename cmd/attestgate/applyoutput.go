package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/policy/offline"
)

// applied is everything that a run of apply found.
type applied struct {
	run       offline.Run
	outcomes  []offline.Outcome
	summary   wgpolicy.Summary
	now       time.Time
	auditWarn bool
}

func (a *applyCommand) tally(run offline.Run, outcomes []offline.Outcome, now time.Time) *applied {
	all := &applied{run: run, outcomes: outcomes, now: now, auditWarn: a.auditWarn}
	for i := range outcomes {
		outcomes[i].Results = byTarget(outcomes[i].Results)
		for _, result := range outcomes[i].Results {
			all.summary.Add(all.outcome(result))
		}
	}
	return all
}

// byTarget gives each target of a mutate-existing rule a result of its own.
func byTarget(results []policy.Result) []policy.Result {
	for i, result := range slices.Backward(results) {
		if result.Details == nil || len(result.Details.Targets) < 2 {
			continue
		}
		var each []policy.Result
		for _, target := range result.Details.Targets {
			each = append(each, result)
			each[len(each)-1].Details = &policy.Details{Targets: []policy.Target{target}, Properties: result.Details.Properties}
		}
		results = slices.Replace(results, i, i+1, each...)
	}
	return results
}

func (all *applied) outcome(result policy.Result) wgpolicy.Outcome {
	if all.auditWarn && result.Status == policy.Fail && !result.Enforce {
		return wgpolicy.Warn
	}
	return result.Outcome()
}

// write keeps standard output to the one format that was asked for.
func (a *applyCommand) write(cmd *cobra.Command, all *applied) (err error) {
	if a.output != "" {
		if err := all.saveObjects(a.output); err != nil {
			return err
		}
	}
	stdout := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	var results io.Writer = stdout
	colours := newPalette(cmd.OutOrStdout(), a.plain)
	if a.pipe {
		results, colours = cmd.ErrOrStderr(), newPalette(cmd.ErrOrStderr(), a.plain)
	}
	// Objects that a rule refuses must not reach kubectl, which does not see our exit code.
	if a.pipe && all.summary.Fail+all.summary.Error == 0 {
		if err := all.printObjects(stdout, true); err != nil {
			return err
		}
	}
	summary := cmd.ErrOrStderr()
	switch {
	case a.makeExceptions:
		err = all.writeExceptions(results, a.exceptionTTL)
	case a.format == "sarif":
		err = writeData(results, "json", all.sarif())
	case a.report || a.format != "":
		err = writeData(results, cmp.Or(a.format, "yaml"), all.report())
	default:
		summary = results
		err = a.writeText(results, all, colours)
	}
	// Where both streams go to one place, the summary must not land inside the data.
	total, flushErr := all.summary, stdout.Flush()
	fmt.Fprintf(summary, "pass: %d, fail: %d, warn: %d, error: %d, skip: %d\n", total.Pass, total.Fail, total.Warn, total.Error, total.Skip)
	if err = cmp.Or(err, flushErr, stdout.Flush()); total == (wgpolicy.Summary{}) && len(all.outcomes) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning: no rule selects any of the resources")
	}
	return err
}

func (a *applyCommand) writeText(w io.Writer, all *applied, colours palette) error {
	rules := 0
	for _, p := range all.run.Policies {
		rules += len(p.Rules)
	}
	fmt.Fprintf(w, "Applying %d policy rule(s) to %d resource(s)", rules, len(all.outcomes))
	if count := len(all.run.Exceptions); count > 0 {
		fmt.Fprintf(w, " with %d exception(s)", count)
	}
	fmt.Fprint(w, "...\n\n")
	if a.output == "" && !a.pipe {
		if err := all.printObjects(w, false); err != nil {
			return err
		}
	}
	if a.table {
		all.writeTable(w, colours, a.detailed)
	} else {
		all.writeProblems(w, colours)
	}
	return nil
}

func (all *applied) writeProblems(w io.Writer, colours palette) {
	verbs := map[wgpolicy.Outcome]string{wgpolicy.Fail: "failed", wgpolicy.Warn: "failed as audit warning", wgpolicy.Error: "gave an error"}
	for i, found := range offline.FindAll(all.outcomes) {
		outcome, heading, number := all.outcomes[i], "", 0
		for _, f := range found {
			result := all.outcome(f.Result)
			next := printable(fmt.Sprintf("policy %s -> resource %s ", f.Rule.Policy.Key(), offline.Describe(outcome.Object))) + colours.outcome(string(result), verbs[result])
			if next != heading {
				heading, number = next, 0
				fmt.Fprintln(w, heading+":")
			}
			number++
			fmt.Fprintf(w, "%d - %s %s\n", number, printable(f.Rule.Name), strings.TrimSpace(indented("    ", f.Text())))
			for _, place := range f.Places {
				parts := slices.DeleteFunc([]string{offline.Position(outcome.Document.File, place.Line), place.String()}, func(s string) bool { return s == "" })
				if len(parts) > 0 {
					fmt.Fprintln(w, "   ", printable(strings.Join(parts, ": ")))
				}
			}
		}
		if number > 0 {
			fmt.Fprintln(w)
		}
	}
}

func (all *applied) writeTable(w io.Writer, colours palette, detailed bool) {
	heading := []string{"ID", "POLICY", "RULE", "RESOURCE", "RESULT"}
	if detailed {
		heading = append(heading, "MESSAGE")
	}
	var rows [][]string
	for _, outcome := range all.outcomes {
		for _, r := range outcome.Results {
			result := string(all.outcome(r))
			row := []string{strconv.Itoa(len(rows) + 1), r.Rule.Policy.Key(), r.Rule.Name, offline.Describe(outcome.Object), strings.ToUpper(result[:1]) + result[1:], r.Text()}
			rows = append(rows, row[:len(heading)])
		}
	}
	writeTable(w, colours, heading, rows)
	fmt.Fprintln(w)
}

// report returns the one merged report that Kyverno's command line prints.
func (all *applied) report() any {
	total := all.summary
	report := wgpolicy.ClusterPolicyReport{Summary: total, Results: make([]wgpolicy.Result, 0, total.Pass+total.Fail+total.Warn+total.Error+total.Skip)}
	report.APIVersion, report.Kind, report.Name = "openreports.io/v1alpha1", "ClusterReport", "merged"
	for _, outcome := range all.outcomes {
		resources := []corev1.ObjectReference{offline.Reference(outcome.Object)}
		for _, result := range outcome.Results {
			entry := result.Entry(policy.Offline, all.now)
			entry.Result, entry.Resources = all.outcome(result), resources
			report.Results = append(report.Results, entry)
		}
	}
	// Scripts iterate over results, so it is there even if empty.
	return struct {
		wgpolicy.ClusterPolicyReport
		Results []wgpolicy.Result `json:"results"`
	}{report, report.Results}
}
