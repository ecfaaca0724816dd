package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy/api/wgpolicy"
)

func TestG35_AReportThatIsTooLargeKeepsItsViolations(t *testing.T) {
	var entries []wgpolicy.Result
	for i := range 5000 {
		entries = append(entries, wgpolicy.Result{Policy: fmt.Sprint("a-", i), Result: wgpolicy.Pass, Message: strings.Repeat("m", 100)})
	}
	entries = fit(append(entries, wgpolicy.Result{Policy: "z", Result: wgpolicy.Fail}))
	text, _ := json.Marshal(entries)
	if len(text) > maxReportBytes || len(entries) < 1000 || !slices.ContainsFunc(entries, func(entry wgpolicy.Result) bool { return entry.Policy == "z" }) {
		t.Errorf("%d entries in %d bytes, ending with %v", len(entries), len(text), entries[len(entries)-1])
	}
}
