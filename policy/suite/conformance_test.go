package suite

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/offline"
)

// shared holds other people's cases, which stay outside the project.
const shared = "../../../shared"

func casesIn(t *testing.T, folder string) []string {
	if _, err := os.Stat(filepath.Join(shared, folder)); err != nil {
		t.Skipf("left out: the cases of ../shared/%s, which is not there", folder)
	}
	files, err := Find(FileName, filepath.Join(shared, folder))
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d cases: %v", len(files), err)
	}
	t.Logf("%d cases", len(files))
	return files
}

// TestConformance runs each case as written, and once more with one result flipped, which must fail it.
func TestConformance(t *testing.T) {
	for _, folder := range []string{"corpus/classic", "corpus/vap", "seed-cases", "platform"} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			for _, file := range casesIn(t, folder) {
				documents, err := offline.Read(t.Context(), file)
				if err != nil {
					t.Fatal(err)
				}
				for _, d := range documents {
					if report := runDocument(t.Context(), d, Options{}); !passes(report) {
						t.Errorf("%s fails as written: %s", file, failures(report))
					} else if report := runDocument(t.Context(), flipped(d), Options{}); passes(report) || report.Err != nil {
						t.Errorf("%s fails no check when flipped (error: %v)", file, report.Err)
					}
				}
			}
		})
	}
	t.Run("corpus/must-fail", func(t *testing.T) {
		for _, report := range Run(t.Context(), casesIn(t, "corpus/must-fail"), Options{}) {
			if passes(report) {
				t.Errorf("%s passes", report.File)
			}
		}
	})
}

// flipped turns the first expected fail into a pass, or else the first result of all into a fail.
func flipped(d *offline.Document) *offline.Document {
	index, result := slices.IndexFunc(tree.List(d.Object, "results"), func(r any) bool { return tree.String(r, "result") == "fail" }), "pass"
	if index < 0 {
		index, result = 0, "fail"
	}
	changed := *d
	changed.Object = tree.Map(tree.With(d.Object, []string{"results", strconv.Itoa(index), "result"}, result))
	return &changed
}

func passes(report Report) bool { return failures(report) == "" }

func failures(report Report) string {
	var lines []string
	if report.Err != nil {
		lines = append(lines, report.Err.Error())
	}
	for _, c := range report.Checks {
		if c.Result == Fail {
			lines = append(lines, c.Rule+" "+c.Resource+": "+c.Reason+": "+c.Message+"\n"+c.Diff)
		}
	}
	return strings.Join(lines, "\n")
}
