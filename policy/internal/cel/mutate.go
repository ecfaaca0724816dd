package cel

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"google.golang.org/protobuf/types/known/structpb"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/cel/mutation"
	"k8s.io/apiserver/pkg/cel/mutation/dynamic"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// maxCopied bounds what the copy operations of one JSON patch add, as the API server's request size does.
const maxCopied = 3 << 20

// builtinSchemas knows how the lists of Kubernetes' own kinds merge.
var builtinSchemas = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme.Scheme) })

// Mutate runs the match conditions and then each mutation on the result of the last, starting from object.
// Its error is that of [Program.Validate].
func (p *Program) Mutate(ctx context.Context, input Input, params, object map[string]any) (Outcome, error) {
	e := &evaluation{ctx: ctx, program: p, input: input, params: params, object: object}
	out := e.match()
	for i := 0; i < len(p.mutations) && !out.Unmatched && out.Fault == nil; i++ {
		e.variables = nil // they may read the object
		out.Fault = e.mutate(&p.mutations[i])
	}
	out.Object = e.object
	return out, e.failed
}

func (e *evaluation) mutate(x *expression) error {
	value, err := e.eval(x)
	if err != nil {
		return err
	}
	var patched any
	switch value := value.(type) {
	case *dynamic.ObjectVal:
		patched, err = applyConfiguration(e.object, value)
	case traits.Lister:
		patched, err = applyJSONPatch(e.object, value)
	}
	if err == nil && tree.Map(patched) == nil {
		err = fmt.Errorf("expression '%s' does not leave an object", x.source)
	}
	if err == nil {
		e.object = tree.Map(patched)
	}
	return err
}

// applyConfiguration merges as server-side apply does. Lists in a custom resource are replaced whole.
func applyConfiguration(object map[string]any, value *dynamic.ObjectVal) (any, error) {
	fields, err := toTree(value)
	if err != nil {
		return nil, err
	}
	live, change := &unstructured.Unstructured{Object: object}, &unstructured.Unstructured{Object: tree.Map(fields)}
	change.SetGroupVersionKind(live.GroupVersionKind())
	converter := managedfields.NewDeducedTypeConverter()
	if scheme.Scheme.Recognizes(live.GroupVersionKind()) {
		converter = builtinSchemas()
	}
	merged, err := patch.ApplyStructuredMergeDiff(converter, live, change)
	if err != nil {
		return nil, err
	}
	return tree.From(merged)
}

func applyJSONPatch(object map[string]any, list traits.Lister) (any, error) {
	operations := []any{}
	for items := list.Iterator(); items.HasNext() == types.True; {
		op, ok := items.Next().(*mutation.JSONPatchVal)
		if !ok {
			return nil, errors.New("a JSON patch must be a list of JSONPatch")
		}
		operation := map[string]any{"op": op.Op, "path": op.Path, "from": op.From}
		if op.Val != nil {
			value, err := toTree(op.Val)
			if err != nil {
				return nil, err
			}
			operation["value"] = value
		}
		operations = append(operations, operation)
	}
	decoded, err := jsonpatch.DecodePatch([]byte(tree.Text(operations)))
	if err != nil {
		return nil, err
	}
	data, err := decoded.ApplyWithOptions([]byte(tree.Text(object)), &jsonpatch.ApplyOptions{SupportNegativeIndices: true, AccumulatedCopySizeLimit: maxCopied})
	if errors.Is(err, jsonpatch.ErrTestFailed) { // a failed test is a guard, not a fault
		return object, nil
	} else if err != nil {
		return nil, fmt.Errorf("JSON Patch: %w", err)
	}
	return tree.Decode(data)
}

func toTree(value ref.Val) (any, error) {
	if object, ok := value.(*dynamic.ObjectVal); ok {
		if err := object.CheckTypeNamesMatchFieldPathNames(); err != nil {
			return nil, fmt.Errorf("type mismatch: %w", err)
		}
		return tree.From(object.Value())
	}
	native, err := value.ConvertToNative(reflect.TypeFor[*structpb.Value]())
	if err != nil {
		return nil, err
	}
	return native.(*structpb.Value).AsInterface(), nil
}
