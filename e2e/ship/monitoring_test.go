//go:build e2e

package ship

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/e2e/harness"
)

var (
	alertsFile    = engineChart + "/monitoring/alerts.yaml"
	dashboardFile = engineChart + "/monitoring/dashboard.json"
)

// queries returns the PromQL of the alerts and of the dashboard.
func queries(t *testing.T) (all []string) {
	type query struct{ Expr string }
	var files struct {
		Groups []struct{ Rules []query }
		Panels []struct{ Targets []query }
	}
	harness.Must(t, yaml.Unmarshal([]byte(harness.ReadFile(t, alertsFile)), &files))
	harness.Must(t, json.Unmarshal([]byte(harness.ReadFile(t, dashboardFile)), &files))
	found := files.Groups[0].Rules
	for _, panel := range files.Panels {
		found = append(found, panel.Targets...)
	}
	for _, q := range found {
		all = append(all, strings.ReplaceAll(q.Expr, "$__rate_interval", "5m"))
	}
	return all
}

func TestPromtoolAcceptsTheAlertsAndTheDashboard(t *testing.T) {
	rules := "groups:\n- name: queries\n  rules:\n"
	for i, query := range queries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, query)
	}
	for _, args := range [][]string{
		{"check", "rules", alertsFile, harness.WriteFile(t, "queries.yaml", rules)},
		{"test", "rules", "testdata/alerts.yaml"},
	} {
		if out, err := harness.Run(exec.Command(harness.Tool(t, "promtool"), args...)); err != nil {
			t.Error(out, err)
		}
	}
}

// checkMetricsExist needs a gate that has done each kind of work.
func checkMetricsExist(t *testing.T, gate *harness.Gate) {
	scraped, err := gate.Get("/metrics")
	harness.Must(t, err)
	// A name with an underscore and no parenthesis after it, and the label that it is selected by.
	series := regexp.MustCompile(`\b([a-z]+(?:_[a-z]+)+)(\(|\{([a-z]+))?`)
	groupedBy := regexp.MustCompile(`by \(([a-z, ]+)\)`)
	for _, query := range queries(t) {
		for _, found := range series.FindAllStringSubmatch(query, -1) {
			if found[2] == "(" {
				continue
			}
			line, labels := regexp.MustCompile(`(?m)^`+found[1]+`[ {].*`).FindString(scraped), []string{found[3]}
			if by := groupedBy.FindStringSubmatch(query); by != nil {
				labels = append(labels, strings.Split(by[1], ", ")...)
			}
			for _, label := range labels {
				if line == "" || label != "" && !strings.Contains(line, label+`="`) {
					t.Errorf("the gate has no %s{%s}, for %s", found[1], label, query)
				}
			}
		}
	}
}
