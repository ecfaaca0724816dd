//go:build bench

package bench

import (
	"fmt"
	"html"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/e2e/harness"
)

// target is how many times better than the peer a figure should be, or else what it should stay under.
// A miss is reported and fails nothing, since timings depend on the machine.
type target struct {
	name, figure string
	ratio, under float64
	// label, if set, puts the figure in the chart.
	label string
}

var targets = []target{
	{name: "pss", figure: "CPU ms", ratio: 20, label: "CPU per admission, 17 Pod Security policies"},
	{name: "pss", figure: "per second", ratio: 12, label: "Admissions per second"},
	{name: "pss", figure: "p99 ms", ratio: 10, label: "Slowest 1% of admissions"},
	{name: "pss10x", figure: "CPU ms", ratio: 40, label: "CPU per admission, 170 policies"},
	{name: "warm-digest", figure: "CPU ms", ratio: 6, label: "CPU, verified images by digest"},
	{name: "warm-tag", figure: "CPU ms", ratio: 10, label: "CPU, verified images by tag"},
	{name: "warm-tag", figure: "solo ms", ratio: 5, label: "Wait, verified images by tag"},
	{name: "cold", figure: "ms", ratio: 5, label: "Wait, a Pod with 3 unseen images"},
	{name: "storm", figure: "requests", ratio: 60, label: "Registry requests, 100 Pods of a new image"},
	{name: "storm", figure: "slowest ms", ratio: 3, label: "Wait, the slowest of those Pods"},
	{name: "memory", figure: "ms to first right answer", ratio: 3, label: "Start to first right answer"},
	{name: "memory", figure: "idle private MB", ratio: 2.5, label: "Private memory, idle"},
	{name: "memory", figure: "idle RSS MB", ratio: 1.5, label: "Resident memory, idle"},
	{name: "memory", figure: "peak RSS MB", ratio: 1.6, label: "Resident memory, peak"},
	{name: "verify", figure: "1 tag: ms", ratio: 1, label: "Wait, verify of 1 image"},
	{name: "verify", figure: "1 tag: CPU ms", ratio: 1.3, label: "CPU, verify of 1 image"},
	{name: "verify", figure: "20 tags: ms", ratio: 12, label: "Wait, verify of 20 images"},
	{name: "apply", figure: "CPU s", ratio: 25, label: "CPU, apply to 1,000 workloads"},
	{name: "test", figure: "CPU s", ratio: 10, label: "CPU, test of the Pod Security suites"},
	{name: "flood", figure: "timed out", under: 1},
	{name: "stall", figure: "timed out", under: 1},
	{name: "throttle", figure: "timed out", under: 1},
	{name: "many-images", figure: "slowest ms", under: 1000},
	{name: "large-pods", figure: "ten: peak RSS MB", under: 200},
}

// The two sizes of a case that shows how cost grows.
const (
	small   = "small"
	tenfold = "ten times"
)

// row is one figure of one case, for each program or size that it was measured for.
type row struct {
	target
	values map[string]float64
}

type figures []*row

func (f *figures) add(t *testing.T, figure, who string, value float64) {
	t.Helper()
	t.Logf("%-10s %8s %s", who, number(value), figure)
	name := path.Base(t.Name())
	i := slices.IndexFunc(*f, func(r *row) bool { return r.name == name && r.figure == figure })
	if i < 0 {
		r := &row{target: target{name: name, figure: figure}, values: map[string]float64{}}
		if known := slices.IndexFunc(targets, func(c target) bool { return c.name == name && c.figure == figure }); known >= 0 {
			r.target = targets[known]
		}
		i, *f = len(*f), append(*f, r)
	}
	(*f)[i].values[who] = value
}

// better returns how many times better than the peer we are, or 0 if there is no telling.
func (r *row) better() float64 {
	mine, theirs := r.values[ours], r.values[peer]
	switch {
	case mine == 0 || theirs == 0:
		return 0
	case r.figure == "per second":
		return mine / theirs
	}
	return theirs / mine
}

func (r *row) cell(who string) string {
	if value, measured := r.values[who]; measured {
		return number(value)
	}
	return ""
}

func (r *row) verdict() string {
	word := map[bool]string{true: "met", false: "**missed**"}
	switch {
	case r.under > 0:
		return fmt.Sprintf("under %g: %s", r.under, word[r.values[ours] < r.under])
	case r.ratio > 0 && r.better() > 0:
		return fmt.Sprintf("%gx: %s", r.ratio, word[r.better() >= r.ratio])
	}
	return ""
}

// number writes three significant digits, and no exponent.
func number(value float64) string {
	if value == math.Trunc(value) {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'f', max(0, 2-int(math.Floor(math.Log10(value)))), 64)
}

func times(ratio float64) string {
	if ratio == 0 {
		return ""
	}
	return number(ratio) + "x"
}

// report prints and saves the tables. A sound run of every target beside the peers also draws the chart.
func (f figures) report(t *testing.T) {
	beside := "| Case | Figure | attestgate | Peer | Floor | Better by | Target |\n|---|---|--:|--:|--:|--:|---|\n"
	growth := "| Case | Figure | Small | Ten times | Growth |\n|---|---|--:|--:|--:|\n"
	var charted []*row
	for _, r := range f {
		if r.values[small] > 0 {
			growth += fmt.Sprintf("| %s | %s | %s | %s | %s |\n", r.name, r.figure, r.cell(small), r.cell(tenfold), times(r.values[tenfold]/r.values[small]))
			continue
		}
		beside += fmt.Sprintf("| %s | %s | %s | %s | %s | %s | %s |\n", r.name, r.figure, r.cell(ours), r.cell(peer), r.cell(floor), times(r.better()), r.verdict())
		if r.label != "" && r.better() > 0 {
			charted = append(charted, r)
		}
	}
	fmt.Printf("\n%s\n%s\n", beside, growth)
	harness.Must(t, os.WriteFile(filepath.Join(*outDir, "results.md"), []byte(beside+"\n"+growth), 0o644))
	if !t.Failed() && len(charted) == slices.IndexFunc(targets, func(c target) bool { return c.label == "" }) {
		harness.Must(t, os.WriteFile(harness.Path("docs", "performance.svg"), []byte(chart(charted)), 0o644))
	}
}

// chart draws each ratio as a bar on a logarithmic scale, with a mark at its target.
func chart(rows []*row) string {
	const left, decade, top, step, width = 330.0, 180.0, 64, 24, 860
	x := func(ratio float64) float64 { return left + decade*math.Log10(min(max(ratio, 0.9), 500)) }
	bottom := top + step*len(rows)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="16" font-weight="bold">How many times better than Kyverno, or than cosign for verify</text>
<text x="12" y="44" fill="#555">Logarithmic scale. The black mark is the target; an orange bar misses it.</text>
`, width, bottom+32)
	for _, tick := range []float64{1, 3, 10, 30, 100, 300} {
		fmt.Fprintf(&svg, `<path d="M%.1f %dV%d" stroke="#ddd"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle" fill="#555">%gx</text>`+"\n", x(tick), top-4, bottom, bottom+18, tick)
	}
	for i, r := range rows {
		y, end := top+step*i, x(r.better())
		fmt.Fprintf(&svg, `<text x="%g" y="%d" text-anchor="end">%s</text>`, left-14, y+13, html.EscapeString(r.label))
		fmt.Fprintf(&svg, `<path d="M%g %dH%.1f" stroke-width="16" stroke="%s"/>`, left, y+8, end, map[bool]string{true: "#5b9bd5", false: "#ed9a3b"}[r.better() >= r.ratio])
		fmt.Fprintf(&svg, `<path d="M%.1f %dv20" stroke-width="2" stroke="#000"/>`, x(r.ratio), y-2)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s</text>`+"\n", max(end, x(r.ratio))+6, y+13, times(r.better()))
	}
	return svg.String() + "</svg>\n"
}
