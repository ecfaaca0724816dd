//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
)

// timing holds the medians of several runs of a command, and its last standard output.
type timing struct {
	wallMillis, cpuMillis float64
	output                string
}

func timeCommand(t *testing.T, runs, exitCode int, program string, args ...string) (got timing) {
	t.Helper()
	var wall, cpu []float64
	for home := t.TempDir(); len(wall) < runs; {
		cmd, began := exec.Command(program, args...), time.Now()
		cmd.Env = []string{"HOME=" + home}
		output, err := harness.Run(cmd)
		if cmd.ProcessState.ExitCode() != exitCode {
			t.Fatalf("%s should exit with %d: %v\n%.2000s", program, exitCode, err, output)
		}
		wall, cpu = append(wall, millis(time.Since(began))), append(cpu, millis(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()))
		got.output = output
	}
	got.wallMillis, got.cpuMillis = median(wall), median(cpu)
	return got
}

func (b *bench) verify(t *testing.T) {
	key := harness.WriteFile(t, "cosign.pub", b.signer.PublicKey())
	flags := []string{"verify", "--key", key, "--insecure-ignore-tlog", "--allow-http-registry"}
	commands := [][]string{append([]string{harness.Binary()}, flags...)}
	for _, cosign := range strings.Fields(*cosigns) {
		command := append([]string{cosign}, flags...)
		if strings.Contains(timeCommand(t, 1, 0, cosign, "version").output, " v3.") {
			command = append(command, "--new-bundle-format=false")
		}
		commands = append(commands, command)
	}
	if len(commands) == 1 {
		t.Log("without COSIGN, verify is measured beside the floor alone")
	}
	for _, size := range []struct {
		name       string
		tags, runs int
	}{{"1 tag: ", 1, 9}, {"20 tags: ", 20, 3}} {
		var tags []string
		images := b.release(size.tags)
		for _, image := range images {
			tags = append(tags, byTag(image))
		}
		var wall, cpu []float64
		for _, command := range commands {
			got := timeCommand(t, size.runs, 0, command[0], slices.Concat(command[1:], tags)...)
			wall, cpu = append(wall, got.wallMillis), append(cpu, got.cpuMillis)
			for _, image := range images {
				if !strings.Contains(got.output, image.Digest) {
					t.Fatalf("%s did not verify %s", command[0], image)
				}
			}
		}
		least := timeCommand(t, size.runs, 0, *floorPath, append([]string{"fetch"}, tags...)...)
		for i, values := range [][]float64{append(wall, least.wallMillis), append(cpu, least.cpuMillis)} {
			figure := []string{"ms", "CPU ms"}[i]
			b.figures.add(t, size.name+figure, ours, values[0])
			b.figures.add(t, size.name+figure, floor, values[len(commands)])
			if len(commands) > 1 {
				b.figures.add(t, size.name+figure, peer, slices.Min(values[1:len(commands)]))
			}
		}
	}
	unsigned := byTag(b.push())
	for _, command := range commands {
		timeCommand(t, 1, 10, command[0], append(command[1:], unsigned)...)
	}
}

// writeYAML saves objects beside the results, so that a command can be run again by hand.
func writeYAML(t *testing.T, name string, objects []object) string {
	var text bytes.Buffer
	for _, o := range objects {
		fmt.Fprintf(&text, "---\n%s", must(yaml.Marshal(o)))
	}
	file := filepath.Join(*outDir, name+".yaml")
	harness.Must(t, os.WriteFile(file, text.Bytes(), 0o644))
	return file
}

func (b *bench) apply(t *testing.T) {
	policies, violators := writeYAML(t, "pod-security", pssPolicies(t)), 0
	var objects []object
	for i, w := range b.varied(t, 1000) {
		objects = append(objects, decode(bytes.ReplaceAll(w.object, []byte(placeholder), fmt.Appendf(nil, "%012d", i))))
		if !w.allowed {
			violators++
		}
	}
	args := []string{"apply", policies, "--resource", writeYAML(t, "workloads", objects), "--policy-report", "--output-format", "json"}
	mine := timeCommand(t, 9, 1, harness.Binary(), args...)
	b.figures.add(t, "CPU s", ours, mine.cpuMillis/1000)
	results, failing := reported(mine.output)
	if failing != violators {
		t.Errorf("%d workloads fail, want %d", failing, violators)
	}
	if *kyvernoCLI == "" {
		t.Log("without KYVERNO, apply is measured alone")
		return
	}
	theirs := timeCommand(t, 1, 1, *kyvernoCLI, args...)
	b.figures.add(t, "CPU s", peer, theirs.cpuMillis/1000)
	if others, _ := reported(theirs.output); !slices.Equal(results, others) {
		t.Errorf("our %d results differ from Kyverno's %d", len(results), len(others))
	}
}

// reported returns the sorted results of a report, and how many resources fail a rule.
func reported(output string) (results []string, failing int) {
	var report struct{ Results []wgpolicy.Result }
	must(0, json.NewDecoder(strings.NewReader(output[strings.Index(output, "{"):])).Decode(&report))
	failed := map[string]bool{}
	for _, r := range report.Results {
		results = append(results, fmt.Sprintln(r.Resources[0].Name, r.Policy, r.Rule, r.Result))
		if r.Result == "fail" {
			failed[r.Resources[0].Name] = true
		}
	}
	return slices.Sorted(slices.Values(results)), len(failed)
}

func (b *bench) test(t *testing.T) {
	if *testsDir == "" {
		t.Skip("left out: it needs TESTS, a folder of kyverno-test.yaml suites")
	}
	b.figures.add(t, "CPU s", ours, timeCommand(t, 5, 0, harness.Binary(), "test", *testsDir).cpuMillis/1000)
	if *kyvernoCLI != "" {
		b.figures.add(t, "CPU s", peer, timeCommand(t, 3, 0, *kyvernoCLI, "test", *testsDir).cpuMillis/1000)
	}
}
