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

// tally sums up the outcomes, after giving each target of a mutate-existing rule a result of its own.
func (a *applyCommand) tally() {
	for i, outcome := range a.outcomes {
		for at, result := range slices.Backward(outcome.Results) {
			if details := result.Details; details != nil && len(details.Targets) > 1 {
				each := slices.Repeat([]policy.Result{result}, len(details.Targets))
				for n := range each {
					each[n].Details = &policy.Details{Targets: details.Targets[n : n+1], Properties: details.Properties}
				}
				a.outcomes[i].Results = slices.Replace(a.outcomes[i].Results, at, at+1, each...)
			}
		}
		for _, result := range a.outcomes[i].Results {
			a.summary.Add(a.verdict(result))
		}
	}
}

func (a *applyCommand) verdict(result policy.Result) wgpolicy.Outcome {
	if a.auditWarn && result.Status == policy.Fail && !result.Enforce {
		return wgpolicy.Warn
	}
	return result.Outcome()
}

// write keeps standard output to the one format that was asked for.
func (a *applyCommand) write(cmd *cobra.Command, now time.Time) (err error) {
	total, out, summary := a.summary, cmd.OutOrStdout(), cmd.ErrOrStderr()
	if a.output != "" {
		err = a.saveObjects()
	}
	// Objects that a rule refuses must not reach kubectl, which does not see our exit code.
	if a.pipe && total.Fail+total.Error == 0 && err == nil {
		err = a.printObjects(out, true)
	}
	if err != nil {
		return err
	} else if a.pipe {
		out = cmd.ErrOrStderr()
	}
	results := bufio.NewWriterSize(out, 64<<10)
	switch {
	case a.makeExceptions:
		err = a.writeExceptions(results)
	case a.format == "sarif":
		err = writeData(results, "json", a.sarif())
	case a.report || a.format != "":
		err = writeData(results, cmp.Or(a.format, "yaml"), a.mergedReport(now))
	default:
		summary, err = out, a.writeText(results, newPalette(out, a.plain))
	}
	err = cmp.Or(err, results.Flush())
	fmt.Fprintf(summary, "pass: %d, fail: %d, warn: %d, error: %d, skip: %d\n", total.Pass, total.Fail, total.Warn, total.Error, total.Skip)
	if total == (wgpolicy.Summary{}) && len(a.outcomes) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning: no rule selects any of the resources")
	}
	return err
}

func (a *applyCommand) writeText(w io.Writer, colours palette) (err error) {
	rules := 0
	for _, p := range a.run.Policies {
		rules += len(p.Rules)
	}
	fmt.Fprintf(w, "Applying %d policy rule(s) to %d resource(s)", rules, len(a.outcomes))
	if count := len(a.run.Exceptions); count > 0 {
		fmt.Fprintf(w, " with %d exception(s)", count)
	}
	fmt.Fprint(w, "...\n\n")
	if a.output == "" && !a.pipe {
		err = a.printObjects(w, false)
	}
	if a.table {
		a.writeResults(w, colours)
	} else {
		a.writeProblems(w, colours)
	}
	return err
}

func (a *applyCommand) writeProblems(w io.Writer, colours palette) {
	verbs := map[wgpolicy.Outcome]string{wgpolicy.Fail: "failed", wgpolicy.Warn: "failed as audit warning", wgpolicy.Error: "gave an error"}
	for i, found := range offline.FindAll(a.outcomes) {
		outcome, heading, number := a.outcomes[i], "", 0
		for _, f := range found {
			result := a.verdict(f.Result)
			next := printable(fmt.Sprintf("policy %s -> resource %s ", f.Rule.Policy.Key(), offline.Describe(outcome.Object))) + colours.outcome(string(result), verbs[result])
			if next != heading {
				heading, number = next, 0
				fmt.Fprintln(w, heading+":")
			}
			number++
			fmt.Fprintf(w, "%d - %s %s\n", number, printable(f.Rule.Name), strings.TrimSpace(indented("    ", f.Text())))
			for _, place := range f.Places {
				if parts := nonEmpty(offline.Position(outcome.Document.File, place.Line), place.String()); len(parts) > 0 {
					fmt.Fprintln(w, "   ", printable(strings.Join(parts, ": ")))
				}
			}
		}
		if number > 0 {
			fmt.Fprintln(w)
		}
	}
}

func (a *applyCommand) writeResults(w io.Writer, colours palette) {
	rows := [][]string{{"ID", "POLICY", "RULE", "RESOURCE", "RESULT", "MESSAGE"}}
	for _, outcome := range a.outcomes {
		for _, r := range outcome.Results {
			result := string(a.verdict(r))
			rows = append(rows, []string{strconv.Itoa(len(rows)), r.Rule.Policy.Key(), r.Rule.Name, offline.Describe(outcome.Object), strings.ToUpper(result[:1]) + result[1:], r.Text()})
		}
	}
	writeTable(w, colours, a.columns(rows))
	fmt.Fprintln(w)
}

// mergedReport returns the one report that Kyverno's command line prints.
func (a *applyCommand) mergedReport(now time.Time) any {
	total := a.summary
	report := struct {
		wgpolicy.ClusterPolicyReport
		// Scripts iterate over results, so it is there even if empty.
		Results []wgpolicy.Result `json:"results"`
	}{Results: make([]wgpolicy.Result, 0, total.Pass+total.Fail+total.Warn+total.Error+total.Skip)}
	report.APIVersion, report.Kind, report.Name, report.Summary = "openreports.io/v1alpha1", "ClusterReport", "merged", total
	for _, outcome := range a.outcomes {
		resources := []corev1.ObjectReference{offline.Reference(outcome.Object)}
		for _, result := range outcome.Results {
			entry := result.Entry(policy.Offline, now)
			entry.Result, entry.Resources = a.verdict(result), resources
			report.Results = append(report.Results, entry)
		}
	}
	return report
}
