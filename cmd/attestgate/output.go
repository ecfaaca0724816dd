package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"
)

// printable spells out control characters, so that a file's text cannot drive the terminal or forge a line.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// indented is printable for text of several lines: each starts with the prefix.
func indented(prefix, text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(prefix + printable(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return out.String()
}

// writeData writes a value as JSON or YAML.
func writeData(w io.Writer, format string, value any) error {
	if format != "yaml" {
		// Unlike encoding/json, this does not hold the whole text in memory.
		return jsonv2.MarshalEncode(jsontext.NewEncoder(w, jsonv1.DefaultOptionsV1()), value)
	}
	text, err := yaml.Marshal(value)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// palette colours text if it is true.
type palette bool

func newPalette(w io.Writer, plain bool) palette {
	return palette(!plain && os.Getenv("NO_COLOR") == "" && isTerminal(w))
}

// outcome colours text by a result. Every colour has the same length, so columns stay aligned.
func (p palette) outcome(result, text string) string {
	if !p {
		return text
	}
	colour := cmp.Or(map[string]string{"pass": "32", "fail": "31", "error": "31", "warn": "33"}[strings.ToLower(result)], "39")
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

// writeTable aligns rows, of which the first is the heading, and colours the column RESULT.
func writeTable(w io.Writer, colours palette, rows [][]string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = printable(cell); rows[0][i] == "RESULT" {
				cells[i] = colours.outcome(cell, cell)
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
}

// newProgress counts finished items on a terminal once a run has taken a second. Call end before printing.
func newProgress(w io.Writer, total int, items string) (step, end func()) {
	if !isTerminal(w) {
		return nil, func() {}
	}
	var lock sync.Mutex
	done, next := 0, time.Now().Add(time.Second)
	return func() {
		lock.Lock()
		defer lock.Unlock()
		if done++; time.Now().After(next) {
			next = time.Now().Add(100 * time.Millisecond)
			fmt.Fprintf(w, "\r%d of %d %s", done, total, items)
		}
	}, func() { fmt.Fprint(w, "\r\x1b[K") }
}
