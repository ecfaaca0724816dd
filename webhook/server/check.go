package server

import (
	"context"
	"fmt"
	"path"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook/cluster"
)

// checkPolicy admits a policy or an exception.
func (g *gate) checkPolicy(ctx context.Context, request *policy.Request) (warnings []string, err error) {
	if sameRules(request) {
		return nil, nil
	}
	if request.Resource.Resource == api.PolicyExceptions.Resource {
		if !slices.Contains(g.ExceptionNamespaces, "*") && !slices.Contains(g.ExceptionNamespaces, request.Namespace) {
			warnings = append(warnings, fmt.Sprintf("this exception has no effect: the gate runs without --exception-namespace %s", request.Namespace))
		}
		_, err := cluster.CompileException(request.Object)
		return warnings, err
	}
	compiled, err := cluster.CompilePolicy(request.Object)
	if err != nil {
		return nil, err
	}
	warnings = slices.Clone(compiled.Warnings)
	if slices.Contains(g.ExcludedNamespaces, request.Namespace) {
		warnings = append(warnings, fmt.Sprintf("this policy has no effect: the gate excludes the namespace %s", request.Namespace))
	}
	for _, rule := range compiled.Rules {
		for _, route := range rule.Routes() {
			if rule.Name == rule.Origin && len(g.cluster.Kinds.Match(route)) == 0 {
				warnings = append(warnings, fmt.Sprintf("rule %s: the cluster does not serve the kind %s", rule.Name, path.Join(route.Kind, route.SubResource)))
			}
		}
	}
	// A policy admitted in admission-only mode writes later, so its author is checked then too.
	if err := g.permissions.Author(ctx, compiled, request.User); err != nil {
		return warnings, err
	}
	remarks, err := g.checkNeeds(ctx, compiled)
	return append(warnings, remarks...), err
}

// checkNeeds gives remarks on what a policy needs of the cluster, or says why it cannot do its work.
func (g *gate) checkNeeds(ctx context.Context, p *policy.Policy) (remarks []string, err error) {
	if !g.AdmissionOnly {
		remarks, err = g.permissions.Check(ctx, p)
	}
	return append(remarks, g.globals.Remarks(ctx, p)...), err
}

// sameRules reports whether an update leaves alone all that is compiled, so that a
// stored policy that no longer compiles can still lose a finalizer.
func sameRules(request *policy.Request) bool {
	if request.OldObject == nil {
		return false
	}
	old, err := request.OldObject()
	annotations := func(object policy.Object) map[string]string {
		return (&unstructured.Unstructured{Object: object}).GetAnnotations()
	}
	return err == nil && reflect.DeepEqual(old["spec"], request.Object["spec"]) && reflect.DeepEqual(annotations(old), annotations(request.Object))
}
