package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
)

// Policies follows the cluster's policies and exceptions, compiling each when it changes.
type Policies struct {
	policies   []*Mirror[Stored]
	exceptions []*Mirror[storedException]
	snapshot   atomic.Pointer[Snapshot]
}

// Snapshot is the policies at one moment. A policy that did not change is the same
// *policy.Policy in the next one.
type Snapshot struct {
	Set *policy.Set
	// Stale is closed when there is a newer snapshot.
	Stale <-chan struct{}

	stale      chan struct{}
	exceptions []*policy.Exception
}

// Stored is a policy and what else the gate keeps of its object.
type Stored struct {
	Policy     *policy.Policy
	UID        types.UID
	Generation int64
	// Err is why the policy does not compile. It then gives an error for all that it matches.
	Err error
	// Ready is the condition in its status, if there is one.
	Ready metav1.Condition

	annotations map[string]string
}

type storedException struct {
	exception *policy.Exception // nil if it does not compile, so that it excuses nothing
	version   string
}

// WatchPolicies loads the policies, and the exceptions in the given namespaces, of
// which "*" means all. It returns once they are loaded, and follows them until ctx ends.
func (c *Cluster) WatchPolicies(ctx context.Context, exceptionNamespaces []string) (*Policies, error) {
	p := &Policies{}
	poke, poked := newSignal()
	var loads []func(context.Context) error
	for _, source := range []Source{{Resource: api.ClusterPolicies}, {Resource: api.Policies}} {
		mirror := Watch(ctx, c, source, keepPolicy, poke)
		p.policies, loads = append(p.policies, mirror), append(loads, mirror.Wait)
	}
	if slices.Contains(exceptionNamespaces, "*") {
		exceptionNamespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range exceptionNamespaces {
		mirror := Watch(ctx, c, Source{Resource: api.PolicyExceptions, Namespace: namespace}, keepException, poke)
		p.exceptions, loads = append(p.exceptions, mirror), append(loads, mirror.Wait)
	}
	for _, wait := range loads {
		if err := wait(ctx); apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("%w: apply the CRDs in charts/attestgate/crds", err)
		} else if err != nil {
			return nil, err
		}
	}
	p.publish()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-poked:
				p.publish()
			}
		}
	}()
	return p, nil
}

// Current returns the latest snapshot.
func (p *Policies) Current() *Snapshot { return p.snapshot.Load() }

// Stored returns the policies as last seen, ClusterPolicies first and by name. They may be newer than [Policies.Current].
func (p *Policies) Stored() (stored []Stored) {
	for _, mirror := range p.policies {
		stored = append(stored, mirror.Values()...)
	}
	slices.SortFunc(stored, func(a, b Stored) int {
		return cmp.Or(strings.Compare(a.Policy.Namespace, b.Policy.Namespace), strings.Compare(a.Policy.Name, b.Policy.Name))
	})
	return stored
}

func (p *Policies) publish() {
	var policies []*policy.Policy
	for _, stored := range p.Stored() {
		policies = append(policies, stored.Policy)
	}
	var exceptions []*policy.Exception
	for _, mirror := range p.exceptions {
		for _, stored := range mirror.Values() {
			if stored.exception != nil {
				exceptions = append(exceptions, stored.exception)
			}
		}
	}
	slices.SortFunc(exceptions, func(a, b *policy.Exception) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	old := p.Current()
	if old != nil && slices.Equal(old.Set.Policies(), policies) && slices.Equal(old.exceptions, exceptions) {
		return
	}
	stale := make(chan struct{})
	p.snapshot.Store(&Snapshot{Set: policy.NewSet(policies, exceptions), Stale: stale, stale: stale, exceptions: exceptions})
	if old != nil {
		close(old.stale)
	}
}

func keepPolicy(object *unstructured.Unstructured, stored Stored) Stored {
	annotations := object.GetAnnotations()
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	if stored.UID != object.GetUID() || stored.Generation != object.GetGeneration() || !maps.Equal(stored.annotations, annotations) {
		object.SetAnnotations(annotations)
		stored = Stored{UID: object.GetUID(), Generation: object.GetGeneration(), annotations: annotations}
		if stored.Policy, stored.Err = CompilePolicy(object.Object); stored.Err != nil {
			slog.Error("a stored policy does not compile, and fails what it matches", "policy", stored.Policy.Key(), "error", stored.Err)
		}
	}
	var status struct {
		Conditions []metav1.Condition `json:"conditions"`
	}
	written, _ := object.Object["status"].(map[string]any)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(written, &status) // an unreadable status is written again
	stored.Ready = *cmp.Or(meta.FindStatusCondition(status.Conditions, "Ready"), &metav1.Condition{})
	return stored
}

func keepException(object *unstructured.Unstructured, stored storedException) storedException {
	if stored.version == object.GetResourceVersion() {
		return stored
	}
	exception, err := CompileException(object.Object)
	if err != nil {
		slog.Error("a stored exception does not compile, and excuses nothing", "exception", keyOf(object).String(), "error", err)
	}
	return storedException{exception: exception, version: object.GetResourceVersion()}
}
