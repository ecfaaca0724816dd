package main

import (
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/policy/suite"
)

// testRow is a line of the results table, under the names that Kyverno's JSON has.
type testRow struct {
	ID       int    `json:"ID"`
	Policy   string `json:"POLICY"`
	Rule     string `json:"RULE"`
	Resource string `json:"RESOURCE"`
	Result   string `json:"RESULT"`
	Reason   string `json:"REASON"`
	Message  string `json:"MESSAGE,omitempty"`
	Diff     string `json:"DIFF,omitempty"`
	Position string `json:"FILE"`
	noted    bool
}

// testRows gives a test that could not run a row that fails.
func testRows(report suite.Report) (rows []testRow) {
	for i, c := range report.Checks {
		row := testRow{i + 1, c.Policy, c.Rule, c.Resource, "Fail", c.Reason, c.Message, c.Diff, offline.Position(report.File, c.Line), c.Noted}
		if c.OK {
			row.Result = "Pass"
		}
		rows = append(rows, row)
	}
	if report.Err != nil {
		rows = append(rows, testRow{ID: len(rows) + 1, Result: "Fail", Reason: "Invalid test", Message: report.Err.Error(), Position: report.File})
	}
	return rows
}

// shownRows leaves out what --fail-only hides.
func (t *testCommand) shownRows(reports ...suite.Report) []testRow {
	rows := []testRow{}
	for _, report := range reports {
		rows = append(rows, testRows(report)...)
	}
	return slices.DeleteFunc(rows, func(row testRow) bool { return t.failOnly && row.Result == "Pass" })
}

func (t *testCommand) writeText(w io.Writer, reports []suite.Report, colours palette) {
	for _, report := range reports {
		if rows := t.shownRows(report); len(rows) > 0 {
			t.writeReport(w, report, rows, colours)
		}
	}
	writeTestSummary(w, reports)
}

func (t *testCommand) writeFormatted(w io.Writer, reports []suite.Report) error {
	if t.format == "junit" {
		return writeJUnit(w, reports)
	} else if t.format != "markdown" {
		return writeData(w, t.format, t.shownRows(reports...))
	}
	escaper := strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "`", "\\`", "*", `\*`)
	heading, cells := t.table(t.shownRows(reports...))
	for _, row := range append([][]string{heading, slices.Repeat([]string{"---"}, len(heading))}, cells...) {
		for _, cell := range row {
			fmt.Fprintf(w, "| %s ", escaper.Replace(printable(cell)))
		}
		fmt.Fprintln(w, "|")
	}
	return nil
}

func (t *testCommand) table(rows []testRow) (heading []string, cells [][]string) {
	heading = []string{"ID", "POLICY", "RULE", "RESOURCE", "RESULT", "REASON"}
	if t.detailed {
		heading = append(heading, "MESSAGE")
	}
	for _, r := range rows {
		cells = append(cells, []string{strconv.Itoa(r.ID), r.Policy, r.Rule, r.Resource, r.Result, r.Reason, r.Message}[:len(heading)])
	}
	return heading, cells
}

func (t *testCommand) writeReport(w io.Writer, report suite.Report, rows []testRow, colours palette) {
	fmt.Fprintln(w, printable(report.File))
	if report.Err != nil {
		rows = rows[:len(rows)-1]
		fmt.Fprint(w, indented("  "+colours.outcome("error", "error: "), report.Err.Error()))
	}
	for _, warning := range report.Warnings {
		fmt.Fprintf(w, "  %s%s\n", colours.outcome("warn", "warning: "), printable(warning))
	}
	if len(rows) > 0 {
		heading, cells := t.table(rows)
		writeTable(w, colours, heading, cells)
	}
	for _, r := range rows {
		what := printable(strings.TrimSpace(r.Policy+"/"+r.Rule+" "+r.Resource) + ": " + r.Reason)
		if r.noted {
			fmt.Fprintf(w, "%s: %s%s, so this tests nothing\n", printable(r.Position), colours.outcome("warn", "note: "), what)
		} else if r.Result == "Fail" {
			fmt.Fprintf(w, "%s: %s%s\n%s%s", printable(r.Position), colours.outcome("fail", "fail: "), what, indented("    ", r.Message), indented("    ", r.Diff))
		}
	}
	fmt.Fprintln(w)
}

func writeTestSummary(w io.Writer, reports []suite.Report) {
	count := map[string]int{}
	for _, report := range reports {
		for _, row := range testRows(report) {
			if count[row.Result]++; row.noted {
				count["noted"]++
			}
		}
	}
	fmt.Fprintf(w, "Test Summary: %d tests passed and %d tests failed\n", count["Pass"], count["Fail"])
	if count["noted"] > 0 {
		fmt.Fprintf(w, "%d of those that passed tested nothing; --strict fails them\n", count["noted"])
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
	type group struct {
		Name     string `xml:"name,attr,omitempty"`
		Tests    int    `xml:"tests,attr"`
		Failures int    `xml:"failures,attr"`
		// Errors stays 0, but Jenkins' schema demands it.
		Errors int        `xml:"errors,attr"`
		Cases  []testCase `xml:"testcase"`
		Suites []group    `xml:"testsuite"`
	}
	var all group
	for _, report := range reports {
		file := group{Name: report.File}
		for _, r := range testRows(report) {
			c := testCase{Class: r.Policy + "/" + r.Rule, Name: r.Resource}
			if r.Policy == "" {
				c.Class, c.Name = report.File, r.Reason
			}
			if r.Result == "Fail" {
				c.Failure = &failure{r.Reason, strings.TrimSpace(r.Position + "\n" + r.Message + "\n" + r.Diff)}
				file.Failures++
			} else if r.noted {
				c.Output = r.Reason + ", so this tests nothing"
			}
			file.Cases = append(file.Cases, c)
		}
		file.Tests = len(file.Cases)
		all.Tests, all.Failures, all.Suites = all.Tests+file.Tests, all.Failures+file.Failures, append(all.Suites, file)
	}
	fmt.Fprint(w, xml.Header)
	encoder := xml.NewEncoder(w)
	encoder.Indent("", "  ")
	defer fmt.Fprintln(w)
	return encoder.EncodeElement(all, xml.StartElement{Name: xml.Name{Local: "testsuites"}})
}
