package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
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
	// mirrors are those of ClusterPolicies, of Policies, and of each namespace's exceptions.
	mirrors []*Mirror[Stored]
	state   atomic.Pointer[state]
	relists rate.Sometimes
}

// Snapshot is the policies at one moment. A policy that did not change is the same
// *policy.Policy in the next one.
type Snapshot struct {
	Set *policy.Set
	// Stamp names this moment to any replica's [Policies.Await]. It is DNS labels between slashes.
	Stamp string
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

	key types.NamespacedName
	// revision changes with all that is compiled.
	revision string
	// exception is set in place of Policy. One that does not compile has neither, and excuses nothing.
	exception *policy.Exception
}

// WatchPolicies loads the policies, and the exceptions in the given namespaces, of
// which "*" means all. It returns once they are loaded, and follows them until ctx ends.
func (c *Cluster) WatchPolicies(ctx context.Context, exceptionNamespaces []string) (*Policies, error) {
	sources := []Source{{Resource: api.ClusterPolicies}, {Resource: api.Policies}}
	if slices.Contains(exceptionNamespaces, "*") {
		exceptionNamespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range exceptionNamespaces {
		sources = append(sources, Source{Resource: api.PolicyExceptions, Namespace: namespace})
	}
	p := &Policies{relists: rate.Sometimes{Interval: time.Second}}
	poke, poked := newSignal()
	for _, source := range sources {
		p.mirrors = append(p.mirrors, Watch(ctx, c, source, keepStored, poke))
	}
	for _, mirror := range p.mirrors {
		if err := mirror.Wait(ctx); apierrors.IsNotFound(err) {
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
func (p *Policies) Current() *Snapshot { return p.state.Load().snapshot }

// Stored returns the policies of [Policies.Current], ClusterPolicies first and by name, with their latest status.
func (p *Policies) Stored() []Stored { return p.state.Load().stored }

func (p *Policies) publish() {
	next := &state{replaced: make(chan struct{})}
	var policies []*policy.Policy
	var exceptions []*policy.Exception
	for _, mirror := range p.mirrors {
		values, version := mirror.valuesAsOf()
		slices.SortFunc(values, func(a, b Stored) int {
			return cmp.Or(strings.Compare(a.key.Namespace, b.key.Namespace), strings.Compare(a.key.Name, b.key.Name))
		})
		next.positions = append(next.positions, positionOf(values, version))
		for _, stored := range values {
			if stored.Policy != nil {
				policies, next.stored = append(policies, stored.Policy), append(next.stored, stored)
			} else if stored.exception != nil {
				exceptions = append(exceptions, stored.exception)
			}
		}
	}
	old := p.state.Load()
	if old != nil && slices.Equal(old.snapshot.Set.Policies(), policies) && slices.Equal(old.snapshot.exceptions, exceptions) {
		next.snapshot = old.snapshot
	} else {
		stale := make(chan struct{})
		next.snapshot = &Snapshot{Set: policy.NewSet(policies, exceptions), Stamp: next.stamp(), Stale: stale, stale: stale, exceptions: exceptions}
	}
	p.state.Store(next)
	if old == nil {
		return
	}
	close(old.replaced)
	if old.snapshot != next.snapshot {
		close(old.snapshot.stale)
	}
}

func keepStored(object *unstructured.Unstructured, stored Stored) Stored {
	annotations := object.GetAnnotations()
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	if revision := Fingerprint("%s %d %q", object.GetUID(), object.GetGeneration(), annotations); revision != stored.revision {
		object.SetAnnotations(annotations)
		stored = Stored{UID: object.GetUID(), Generation: object.GetGeneration(), revision: revision}
		_, stored.key = identify(object)
		if object.GetKind() == "PolicyException" {
			if stored.exception, stored.Err = CompileException(object.Object); stored.Err != nil {
				slog.Error("a stored exception does not compile, and excuses nothing", "exception", stored.key.String(), "error", stored.Err)
			}
		} else if stored.Policy, stored.Err = CompilePolicy(object.Object); stored.Err != nil {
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
