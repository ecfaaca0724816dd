//go:build e2e && differential

// Package differential runs `apply` beside a Kyverno CLI on seeded edits of the
// corpus, and compares verdicts, messages and the objects that come out.
package differential

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/policy/suite"
)

var (
	kyverno    = flag.String("kyverno", "", "path of a Kyverno CLI")
	attestgate = flag.String("attestgate", "", "path of our own program")
	work       = flag.String("work", "", "folder that keeps each case's input, and Kyverno's answers for the next run")
	seed       = flag.Uint64("seed", 1, "seed of the edits")
)

const (
	corpus           = "../../../shared/corpus"
	resourcesPerCase = 30
	fewestResults    = 5000
)

// tally counts what was compared, and the disagreements by their kind.
type tally struct {
	sync.Mutex
	counts map[string]int
}

func (c *tally) add(what string) {
	c.Lock()
	defer c.Unlock()
	c.counts[what]++
}

func TestDifferential(t *testing.T) {
	files, err := suite.Find(suite.FileName, corpus+"/classic", corpus+"/vap")
	if err != nil || *kyverno == "" || *attestgate == "" {
		t.Fatalf("this needs ../shared/corpus, -kyverno and -attestgate (%v)", err)
	}
	folder, total := cmp.Or(*work, t.TempDir()), &tally{counts: map[string]int{}}
	t.Run("case", func(t *testing.T) {
		for _, file := range files {
			name := strings.NewReplacer(corpus+"/", "", "/.kyverno-test", "", "/", "_").Replace(filepath.Dir(file))
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				folder := filepath.Join(folder, name)
				in := prepare(t, file, folder)
				compare(t, total, in, apply(t, *attestgate, in.arguments, folder, "ours"), applyKyverno(t, in.arguments, folder))
			})
		}
	})
	for _, what := range slices.Sorted(maps.Keys(total.counts)) {
		t.Logf("%6d %s", total.counts[what], what)
	}
	if total.counts["results compared"] < fewestResults {
		t.Errorf("fewer than %d results were compared", fewestResults)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// prepare writes a case's edited resources, and returns the arguments that apply its policies to them.
func prepare(t *testing.T, file, folder string) input {
	in := input{resources: map[string]map[string]any{}}
	test := must(offline.Read(t.Context(), must(filepath.Abs(file))))[0]
	paths := func(key string) (paths []string) {
		items, isList := test.Object[key].([]any)
		if !isList && test.Object[key] != nil {
			items = []any{test.Object[key]}
		}
		for _, item := range items {
			paths = append(paths, item.(string))
		}
		return test.Beside(paths...)
	}
	hash := fnv.New64()
	hash.Write([]byte(t.Name()))
	e := &editor{random: rand.New(rand.NewPCG(*seed, hash.Sum64())), seen: map[string][]any{}}
	resources := must(offline.ReadObjects(t.Context(), paths("resources")...))
	for _, d := range resources {
		e.learn(d.Object, false)
	}
	for _, d := range must(offline.ReadObjects(t.Context(), paths("policies")...)) {
		e.learn(d.Object, true)
		in.policies += string(must(json.Marshal(d.Object)))
	}
	var text bytes.Buffer
	for i := range resourcesPerCase {
		d := pick(e, resources...)
		edited := e.edited(d.Object, fmt.Sprintf("%s-%d", offline.Reference(d.Object).Name, i), 1+i%4)
		in.resources[offline.Reference(edited).Name] = edited
		fmt.Fprintf(&text, "---\n%s", must(d.Marshal(edited)))
	}
	input := filepath.Join(folder, "resources.yaml")
	if err := cmp.Or(os.MkdirAll(folder, 0o755), os.WriteFile(input, text.Bytes(), 0o644)); err != nil {
		t.Fatal(err)
	}
	in.arguments = append(paths("policies"), "--resource", input, "--policy-report", "--output-format=json", "--continue-on-fail")
	for _, pair := range [][2]string{{"variables", "--values-file"}, {"userinfo", "--userinfo"}, {"exceptions", "--exception"},
		{"targetResources", "--target-resource"}, {"paramResources", "--parameter-resource"}} {
		for _, path := range paths(pair[0]) {
			in.arguments = append(in.arguments, pair[1], path)
		}
	}
	return in
}

// answer is what one program made of a case. Results is nil if it printed no report.
type answer struct {
	Command, Output string
	Results         []wgpolicy.Result
	Objects         []map[string]any
}

func apply(t *testing.T, program string, arguments []string, folder, name string) answer {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	objects := filepath.Join(folder, name+".yaml")
	os.Remove(objects)
	cmd := exec.CommandContext(ctx, program, slices.Concat([]string{"apply"}, arguments, []string{"--output", objects})...)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatal(err)
	}
	got := answer{Command: cmd.String()}
	if start := bytes.Index(output, []byte(`{"kind":"ClusterReport"`)); start < 0 {
		got.Output = string(output)
	} else if got.Results = []wgpolicy.Result{}; json.NewDecoder(bytes.NewReader(output[start:])).Decode(&got) != nil {
		t.Fatalf("%s printed a broken report", cmd)
	}
	documents, _ := offline.Read(ctx, objects) // there is no file if nothing was written
	for _, d := range documents {
		got.Objects = append(got.Objects, d.Object)
	}
	return got
}

func applyKyverno(t *testing.T, arguments []string, folder string) (got answer) {
	key := sha256.Sum256(fmt.Append(must(os.ReadFile(filepath.Join(folder, "resources.yaml"))), *kyverno, arguments))
	kept := filepath.Join(folder, fmt.Sprintf("kyverno-%x.json", key[:6]))
	if data, err := os.ReadFile(kept); err == nil && json.Unmarshal(data, &got) == nil {
		return got
	}
	got = apply(t, *kyverno, arguments, folder, "kyverno")
	if err := os.WriteFile(kept, must(json.Marshal(got)), 0o644); err != nil {
		t.Fatal(err)
	}
	return got
}
