package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/parallel"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Bundle is what a set of policy files holds.
type Bundle struct {
	// Policies are in the order of the files, and Sources are their documents.
	Policies []*policy.Policy
	Sources  []*Document
	// Others are the remaining documents, such as exceptions and parameters.
	Others []*Document
	// Warnings are remarks for the policies' authors, each with its file and line.
	Warnings []string
}

var (
	admissionVersions = []string{"admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1alpha1"}
	// policyVersions holds the apiVersions of each kind that is compiled.
	policyVersions = map[string][]string{
		"ClusterPolicy":                    {"kyverno.io/v1", "kyverno.io/v2beta1"},
		"Policy":                           {"kyverno.io/v1", "kyverno.io/v2beta1"},
		"PolicyException":                  {"kyverno.io/v2", "kyverno.io/v2beta1", "kyverno.io/v2alpha1"},
		"ValidatingAdmissionPolicy":        admissionVersions,
		"ValidatingAdmissionPolicyBinding": admissionVersions,
		"MutatingAdmissionPolicy":          admissionVersions,
		"MutatingAdmissionPolicyBinding":   admissionVersions,
	}
)

// LoadPolicies reads and compiles the policies at some paths (see [Read]).
// Finding none is an error, and so is any policy that is not valid.
func LoadPolicies(ctx context.Context, paths ...string) (*Bundle, error) {
	return LoadPoliciesIn(ctx, "", paths...)
}

// LoadPoliciesIn is [LoadPolicies] with the namespace of a Policy that names none.
func LoadPoliciesIn(ctx context.Context, namespace string, paths ...string) (*Bundle, error) {
	documents, err := ReadObjects(ctx, paths...)
	for _, d := range documents {
		if Reference(d.Object).Kind == "Policy" {
			d.Object = (&Cluster{Namespace: namespace}).Place(d.Object)
		}
	}
	bundle, compileErr := Compile(documents)
	if err = cmp.Or(err, compileErr); err == nil && len(bundle.Policies) == 0 {
		return nil, fmt.Errorf("no policy found in %s", Shown(paths...))
	}
	return bundle, err
}

// Compile compiles the policies among some documents. The error has a line for each fault.
func Compile(documents []*Document) (*Bundle, error) {
	var bundle Bundle
	var sources []*Document
	var errs []error
	bindings := map[[2]string][]policy.Object{}
	for _, d := range documents {
		kind, err := d.policyKind()
		switch bound, isBinding := strings.CutSuffix(kind, "Binding"); {
		case err != nil:
			errs = append(errs, err)
		case isBinding:
			key := [2]string{bound, tree.String(d.Object, "spec", "policyName")}
			bindings[key] = append(bindings[key], d.Object)
		case strings.HasSuffix(kind, "Policy"):
			sources = append(sources, d)
		default:
			bundle.Others = append(bundle.Others, d)
		}
	}
	type compiled struct {
		*policy.Policy
		err error
	}
	outcomes, _ := parallel.Map(sources, func(d *Document) (compiled, error) {
		ref := Reference(d.Object)
		p, err := d.compile(bindings[[2]string{ref.Kind, ref.Name}])
		return compiled{p, err}, nil
	})
	for i, outcome := range outcomes {
		if errs = append(errs, outcome.err); outcome.err == nil {
			bundle.Policies, bundle.Sources = append(bundle.Policies, outcome.Policy), append(bundle.Sources, sources[i])
			for _, warning := range outcome.Warnings {
				bundle.Warnings = append(bundle.Warnings, fmt.Sprintf("%s: %s %s: %s", sources[i].File, outcome.Kind, outcome.Name, warning))
			}
		}
	}
	return &bundle, errors.Join(errs...)
}

// policyKind returns the document's kind if it is one that is compiled. One that
// only looks like it is an error, since passing over it would drop a rule.
func (d *Document) policyKind() (string, error) {
	ref := Reference(d.Object)
	group, _, _ := strings.Cut(ref.APIVersion, "/")
	versions, known := policyVersions[ref.Kind]
	suggestion := ""
	if !known && (group == "kyverno.io" || group == "admissionregistration.k8s.io") {
		suggestion = Suggest(ref.Kind, slices.Sorted(maps.Keys(policyVersions))...)
	}
	switch {
	case slices.Contains(versions, ref.APIVersion):
		return ref.Kind, nil
	case group == "policies.kyverno.io" || group == "json.kyverno.io":
		return "", d.Errorf([]string{"kind"}, "%s %s: the kinds of %s are not supported", ref.Kind, ref.Name, group)
	case known && (Suggest(ref.APIVersion, versions...) != "" || group == "kyverno.io" || tree.Get(d.Object, "spec", "rules") != nil):
		return "", d.Errorf([]string{"apiVersion"}, "%s is not served as %s; use %s", ref.Kind, ref.APIVersion, versions[0])
	case suggestion != "" || group == "kyverno.io" && tree.Get(d.Object, "spec", "rules") != nil:
		return "", d.Errorf([]string{"kind"}, "unknown kind %q%s", ref.Kind, suggestion)
	}
	return "", nil
}

func (d *Document) compile(bindings []policy.Object) (compiled *policy.Policy, err error) {
	if strings.HasSuffix(Reference(d.Object).Kind, "AdmissionPolicy") {
		compiled, err = policy.CompileAdmissionPolicy(d.Object, bindings)
		return compiled, d.locate(err)
	}
	var spec api.Policy
	written := *d
	written.Object = tree.Map(tree.With(d.Object, []string{"status"}, nil))
	if err := written.Into(&spec); err != nil {
		return nil, err
	}
	if spec.Kind == "ClusterPolicy" {
		spec.Namespace = ""
	} else if spec.Namespace == "" {
		spec.Namespace = "default"
	}
	compiled, err = policy.Compile(&spec)
	return compiled, d.locate(err)
}

// IsException reports whether a document is a PolicyException.
func IsException(d *Document) bool { return Reference(d.Object).Kind == "PolicyException" }

// CompileExceptions compiles the PolicyExceptions among some documents.
func CompileExceptions(documents []*Document) (exceptions []*policy.Exception, err error) {
	for _, d := range documents {
		if !IsException(d) {
			continue
		}
		var spec api.PolicyException
		if _, err := d.policyKind(); err != nil {
			return nil, err
		} else if err := d.Into(&spec); err != nil {
			return nil, err
		}
		exception, err := policy.CompileException(&spec)
		if err != nil {
			return nil, d.locate(err)
		}
		exceptions = append(exceptions, exception)
	}
	return exceptions, nil
}
