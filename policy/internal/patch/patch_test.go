package patch

import (
	"fmt"
	"math/rand/v2"
	"testing"

	evanphx "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/kustomize/kyaml/yaml/merge2"

	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/internal/treetest"
)

type object = map[string]any

// apply also checks that neither the patch nor the document is written to.
func apply(t *testing.T, compile func(any) (Patch, error), patch any, document object) (object, error) {
	t.Helper()
	before := tree.Text([]any{patch, document})
	p, err := compile(patch)
	if err != nil {
		return nil, err
	}
	got, err := p(nil, document)
	if tree.Text([]any{patch, document}) != before {
		t.Fatalf("%s was written to", before)
	}
	return got, err
}

func applyWithLibrary(operations, document any, lenient bool) (any, error) {
	p, err := evanphx.DecodePatch([]byte(tree.Text(operations)))
	if err != nil {
		return nil, err
	}
	data, err := p.ApplyWithOptions([]byte(tree.Text(document)),
		&evanphx.ApplyOptions{SupportNegativeIndices: lenient, AllowMissingPathOnRemove: lenient, EnsurePathExistsOnAdd: lenient})
	if err != nil {
		return nil, err
	}
	return tree.Decode(data)
}

func TestDiffAppliedGivesTheOutput(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		from, to := treetest.Object(random, 4), treetest.Object(random, 4)
		if operations := Diff(from, to); len(operations) == 0 {
			if !tree.Equal(from, to) {
				t.Fatalf("no patch from %v to %v", from, to)
			}
		} else if got, err := applyWithLibrary(operations, from, false); err != nil || !tree.Equal(got, to) {
			t.Fatalf("%s on %s gave %v, %v; want %s", tree.Text(operations), tree.Text(from), got, err, tree.Text(to))
		}
	}
}

// Where RFC 6902 itself gives a result, ours is the same.
func TestOperationsAgreeWithTheRFC(t *testing.T) {
	random, compared := rand.New(rand.NewPCG(3, 4)), 0
	pointer := func() (p string) {
		p = tree.Pointer(treetest.Pick(random, "a", "b", "c/~1"))
		for range random.IntN(3) {
			p += tree.Pointer(treetest.Pick(random, "a", "b", "0", "1", "-"))
		}
		return p
	}
	for range 30_000 {
		document := treetest.Object(random, 3)
		operations := []any{object{
			"op":   treetest.Pick(random, "add", "remove", "replace", "copy", "move", "test"),
			"path": pointer(), "from": pointer(), "value": treetest.Pick[any](random, "x", 1.0, object{"a": true}),
		}}
		got, err := apply(t, CompileOperations, operations, document)
		want, wantErr := applyWithLibrary(operations, document, false)
		if op := tree.String(operations[0], "op"); wantErr == nil {
			compared++
		} else if op != "replace" && op != "test" { // the others may create parents or pass over a path
			continue
		}
		if (err == nil) != (wantErr == nil) || err == nil && !tree.Equal(got, want) {
			t.Fatalf("%s on %s\n got %v, %v\nwant %v, %v", tree.Text(operations), tree.Text(document), got, err, want, wantErr)
		}
	}
	if compared < 2000 {
		t.Errorf("only %d patches applied", compared)
	}
}

func TestOperationsBeyondTheRFC(t *testing.T) {
	document := treetest.Parse[object]("{l: [1, 2]}")
	for _, text := range []string{
		"{op: add, path: /a/b/c, value: 1}", "{op: add, path: /a/-, value: 1}", "{op: add, path: /a/0/b, value: 1}", "{op: add, path: /l/-1, value: 3}",
		"{op: remove, path: /a/b}", "{op: remove, path: /l/5}", "{op: remove, path: /l/-1}", "{op: replace, path: /l/-2, value: 3}",
	} {
		operations := []any{treetest.Parse[any](text)}
		want, _ := applyWithLibrary(operations, document, true)
		if got, err := apply(t, CompileOperations, operations, document); err != nil || !tree.Equal(got, want) {
			t.Errorf("%s: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func randomPod(random *rand.Rand) object {
	named := func(rest func() object) (items []any) {
		for _, i := range random.Perm(4)[:1+random.IntN(3)] {
			items = append(items, tree.With(rest(), []string{"name"}, fmt.Sprint("n", i)))
		}
		return items
	}
	word := func() string { return treetest.Pick(random, "x", "z", "w") }
	return object{"apiVersion": "v1", "kind": "Pod", "metadata": object{"labels": object{word(): word()}}, "spec": object{
		"tolerations": []any{object{"key": word()}},
		"containers": named(func() object {
			return treetest.Pick(random, object{"image": word()}, object{"args": []any{word()}}, object{"env": named(func() object { return object{"value": word()} })})
		}),
	}}
}

func TestMergeAgreesWithKustomize(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		pod, patch := randomPod(random), randomPod(random)
		merged, err := merge2.MergeStrings(tree.Text(patch), tree.Text(pod), false, yaml.MergeOptions{ListIncreaseDirection: yaml.MergeOptionsListPrepend})
		if err != nil {
			t.Fatal(err)
		}
		got, err := apply(t, CompileMerge, patch, pod)
		if want := treetest.Parse[any](merged); err != nil || !tree.Equal(got, want) {
			t.Fatalf("%s on %s\n got %s, %v\nwant %s", tree.Text(patch), tree.Text(pod), tree.Text(got), err, tree.Text(want))
		}
		if again, _ := apply(t, CompileMerge, patch, got); !tree.Equal(again, got) {
			t.Fatalf("%s changes its own result", tree.Text(patch))
		}
	}
}

func TestMergeAnchors(t *testing.T) {
	const containers = "containers: [{name: a, image: 'a:latest'}, {name: b, image: 'b:1', tty: false}]"
	pod := func(spec string) object {
		return treetest.Parse[object]("{apiVersion: v1, kind: Pod, spec: {" + spec + "}}")
	}
	for patch, want := range map[string]string{
		"containers: [{(image): '*:latest', tty: true}]": "containers: [{name: a, image: 'a:latest', tty: true}, {name: b, image: 'b:1', tty: false}]",
		"containers: [{(name): '*', +(tty): true}]":      "containers: [{name: a, image: 'a:latest', tty: true}, {name: b, image: 'b:1', tty: false}]",
		"containers: [{<(image): 'b:*'}], hostname: h":   containers + ", hostname: h",
		"containers: [{<(image): 'c:*'}], hostname: h":   containers,
		"(hostname): h, subdomain: s":                    containers,
		"containers: [{name: b, $patch: delete}]":        "containers: [{name: a, image: 'a:latest'}]",
		"containers: null":                               "",
	} {
		if got, err := apply(t, CompileMerge, pod(patch), pod(containers)); err != nil || !tree.Equal(got, pod(want)) {
			t.Errorf("%s: got %v, %v", patch, got["spec"], err)
		}
	}
}

// FuzzPatch looks for a panic or a write, and checks that the difference leads to the result.
func FuzzPatch(f *testing.F) {
	f.Add(`[{"op":"move","from":"/spec/containers/0","path":"/a/-"}]`)
	f.Add(`{"spec":{"containers":[{"(name)":"*","+(env)":[{"name":"a"}]},{"$patch":"replace"}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		patch, _ := tree.Decode([]byte(text))
		for _, compile := range []func(any) (Patch, error){CompileOperations, CompileMerge} {
			pod := randomPod(rand.New(rand.NewPCG(7, 8)))
			if got, err := apply(t, compile, patch, pod); err == nil && tree.Fits(got, 1<<20) && !tree.Equal(got, pod) {
				operations, _ := tree.From(Diff(pod, got))
				if again, err := apply(t, CompileOperations, operations, pod); err != nil || tree.Text(again) != tree.Text(got) {
					t.Errorf("the difference gives %v, %v; want %v", again, err, got)
				}
			}
		}
	})
}
