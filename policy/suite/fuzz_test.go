package suite

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/attestgate/attestgate/policy/offline"
)

const fuzzedInputs = `
{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: p}, spec: {rules: [
  {name: r, match: {resources: {kinds: [Pod]}}, context: [{name: v, variable: {value: a}}], validate: {pattern: {metadata: {name: "{{ v }}"}}}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: a}}`

// FuzzTestFile runs any test file and values file over fixed inputs. A test passes only if it checked something.
func FuzzTestFile(f *testing.F) {
	const values = "policies: [{name: p, rules: [{name: r, values: {v: b}, foreachValues: {v: [a]}}], resources: [{name: a, values: {request.operation: UPDATE}}]}]"
	for _, results := range []string{
		"results: [{policy: p, rule: r, kind: Pod, resources: [default/a], result: fail}]",
		"results: [{policy: default/p, resourceSpecs: [{version: v1, kind: Pod, name: a}], status: Pass}]\nglobalContextEntries: [{name: g, data: {a: 1}}]",
		"<<: {results: [{policy: p, rule: r, resource: a, result: skip, patchedResources: inputs.yaml}]}",
	} {
		f.Add(results, values)
	}
	dir := f.TempDir()
	write := func(name, text string) string {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			panic(err)
		}
		return filepath.Join(dir, name)
	}
	write("inputs.yaml", fuzzedInputs)
	f.Fuzz(func(t *testing.T, test, values string) {
		documents, _ := offline.Parse(filepath.Join(dir, "test.yaml"), []byte("policies: [inputs.yaml]\nresources: [inputs.yaml]\nvariables: values.yaml\n"+test))
		if len(documents) != 1 || namesOtherFiles(documents[0]) {
			return
		}
		write("values.yaml", values)
		if report := runDocument(t.Context(), documents[0], Options{}); passes(report) && len(report.Checks) == 0 {
			t.Errorf("passed with no check: %+v", report)
		}
	})
}

// namesOtherFiles keeps the fuzzer from reading any path or URL that it makes up.
func namesOtherFiles(d *offline.Document) bool {
	var f file
	if d.Into(&f) != nil {
		return false // nor will the test get as far as reading
	}
	paths := slices.Concat(f.Policies, f.Resources, f.TargetResources, f.ParamResources, f.ClusterResources, f.Exceptions, []string{f.Context, f.Variables, f.UserInfo})
	for _, g := range f.Globals {
		paths = append(paths, g.ResourceFiles...)
	}
	for _, e := range f.Results {
		paths = append(append(paths, e.GeneratedResources...), e.PatchedResources, e.PatchedResource, e.GeneratedResource, e.CloneSource)
	}
	return slices.ContainsFunc(paths, func(path string) bool { return path != "" && path != "inputs.yaml" && path != "values.yaml" })
}
