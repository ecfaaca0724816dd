package cluster

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
)

// CompilePolicy compiles a ClusterPolicy or a Policy. With an error, it returns a
// policy that gives that error for all that the object matches.
func CompilePolicy(object policy.Object) (compiled *policy.Policy, err error) {
	var wire api.Policy
	if err = decodeStrictly(object, &wire); err == nil {
		compiled, err = policy.Compile(&wire)
	}
	if err != nil {
		compiled = policy.Broken(&wire, err)
	}
	return compiled, err
}

// CompileException compiles a PolicyException.
func CompileException(object policy.Object) (*policy.Exception, error) {
	var wire api.PolicyException
	if err := decodeStrictly(object, &wire); err != nil {
		return nil, err
	}
	return policy.CompileException(&wire)
}

// decodeStrictly refuses an unknown field of the spec, which someone else's CRDs may
// have let through. It leaves out the status, and metadata that rules never see.
func decodeStrictly(object policy.Object, into any) error {
	stored, known := unstructured.Unstructured{Object: object}, unstructured.Unstructured{Object: policy.Object{"spec": object["spec"]}}
	known.SetGroupVersionKind(stored.GroupVersionKind())
	known.SetNamespace(stored.GetNamespace())
	known.SetName(stored.GetName())
	known.SetLabels(stored.GetLabels())
	known.SetAnnotations(stored.GetAnnotations())
	return runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(known.Object, into, true)
}
