package main

import (
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/suite"
)

// shown returns the checks that --fail-only does not hide.
func (t *testCommand) shown(reports ...suite.Report) []suite.Check {
	checks := []suite.Check{}
	for _, report := range reports {
		checks = append(checks, report.Checks...)
	}
	return slices.DeleteFunc(checks, func(c suite.Check) bool { return t.failOnly && c.Result == suite.Pass })
}

func (t *testCommand) table(checks []suite.Check) [][]string {
	rows := [][]string{{"ID", "POLICY", "RULE", "RESOURCE", "RESULT", "REASON", "MESSAGE"}}
	for _, c := range checks {
		rows = append(rows, []string{strconv.Itoa(c.ID), c.Policy, c.Rule, c.Resource, c.Result, c.Reason, c.Message})
	}
	return t.columns(rows)
}

func (t *testCommand) write(w io.Writer, reports []suite.Report, colours palette) error {
	switch t.format {
	case "json", "yaml":
		return writeData(w, t.format, t.shown(reports...))
	case "junit":
		return writeJUnit(w, reports)
	case "markdown":
		writeMarkdown(w, t.table(t.shown(reports...)))
	default:
		for _, report := range reports {
			t.writeReport(w, report, colours)
		}
	}
	return nil
}

func (t *testCommand) writeReport(w io.Writer, report suite.Report, colours palette) {
	checks := t.shown(report)
	if len(checks) == 0 {
		return
	}
	fmt.Fprintln(w, printable(report.File))
	if report.Err != nil {
		checks = checks[:len(checks)-1]
		fmt.Fprint(w, indented("  "+colours.outcome("error", "error: "), report.Err.Error()))
	}
	for _, warning := range report.Warnings {
		fmt.Fprintf(w, "  %s%s\n", colours.outcome("warn", "warning: "), printable(warning))
	}
	if len(checks) > 0 {
		writeTable(w, colours, t.table(checks))
	}
	for _, c := range checks {
		what := printable(strings.TrimSpace(c.Policy+"/"+c.Rule+" "+c.Resource) + ": " + c.Reason)
		if c.Noted {
			fmt.Fprintf(w, "%s: %s%s, so this tests nothing\n", printable(c.Position), colours.outcome("warn", "note: "), what)
		} else if c.Result == suite.Fail {
			fmt.Fprintf(w, "%s: %s%s\n%s%s", printable(c.Position), colours.outcome("fail", "fail: "), what, indented("    ", c.Message), indented("    ", c.Diff))
		}
	}
	fmt.Fprintln(w)
}

func writeMarkdown(w io.Writer, rows [][]string) {
	escaper := strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "`", "\\`", "*", `\*`)
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		for _, cell := range row {
			fmt.Fprintf(w, "| %s ", escaper.Replace(printable(cell)))
		}
		fmt.Fprintln(w, "|")
	}
}

func writeJUnit(w io.Writer, reports []suite.Report) error {
	type failure struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
	type testCase struct {
		Class   string   `xml:"classname,attr"`
		Name    string   `xml:"name,attr"`
		Failure *failure `xml:"failure"`
		Output  string   `xml:"system-out,omitempty"`
	}
	type testsuites struct {
		Name     string `xml:"name,attr,omitempty"`
		Tests    int    `xml:"tests,attr"`
		Failures int    `xml:"failures,attr"`
		// Errors stays 0, but Jenkins' schema demands it.
		Errors int          `xml:"errors,attr"`
		Cases  []testCase   `xml:"testcase"`
		Suites []testsuites `xml:"testsuite"`
	}
	var all testsuites
	for _, report := range reports {
		file := testsuites{Name: report.File, Tests: len(report.Checks)}
		for _, check := range report.Checks {
			c := testCase{Class: check.Policy + "/" + check.Rule, Name: check.Resource}
			if check.Policy == "" {
				c.Class, c.Name = report.File, check.Reason
			}
			if check.Result == suite.Fail {
				c.Failure = &failure{check.Reason, strings.TrimSpace(check.Position + "\n" + check.Message + "\n" + check.Diff)}
				file.Failures++
			} else if check.Noted {
				c.Output = check.Reason + ", so this tests nothing"
			}
			file.Cases = append(file.Cases, c)
		}
		all.Tests, all.Failures, all.Suites = all.Tests+file.Tests, all.Failures+file.Failures, append(all.Suites, file)
	}
	text, err := xml.MarshalIndent(all, "", "  ")
	fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	return err
}
