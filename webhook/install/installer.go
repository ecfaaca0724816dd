// Package install makes the API server call the gate: it keeps the certificates,
// the webhook configurations that the policies need, and each policy's status.
//
// Start with [Installer], and [Issue] or [Mount] for its certificates.
package install

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	// resync is how often all is looked over when nothing says that it changed.
	resync = 15 * time.Second
	// Each change of the policies gives the webhooks new paths, and the API server opens new
	// connections for those. So after planBurst of them, changes are taken up every planInterval.
	planBurst, planInterval = 20, 500 * time.Millisecond
)

// Options says where the API server is to call the gate, and about what. docs/serve.md describes each under its flag.
type Options struct {
	// Namespace holds the gate's Secret, Lease and Service.
	Namespace string
	// The API server calls WebhookURL, or else port 443 of Service.
	WebhookURL, Service string
	// Owner, if set, names a ClusterRole that the webhook configurations and the Secret are deleted with.
	Owner string
	// ExcludedNamespaces are never judged. They must hold Namespace.
	ExcludedNamespaces []string
	// NamespaceSelector, if set, limits the namespaces whose objects are judged.
	NamespaceSelector *metav1.LabelSelector
	// AdmissionOnly writes no status, report or generated object.
	AdmissionOnly bool
}

// Installer is the leader's part of the gate.
type Installer struct {
	Options
	Client       client.Client
	Cluster      *cluster.Cluster
	Policies     *cluster.Policies
	Certificates Certificates
	// Check gives remarks on a policy, or says why it cannot do its work. It is asked at each resync.
	Check func(context.Context, *policy.Policy) (remarks []string, err error)

	pace    *rate.Limiter
	planned *cluster.Snapshot
	// reached is the revision of the configurations that the API server is known to route by.
	reached string
}

// Run keeps everything installed until ctx ends. It may then be called again.
func (i *Installer) Run(ctx context.Context) error {
	i.pace = rate.NewLimiter(rate.Every(planInterval), planBurst)
	reconciler, err := controller.NewUnmanaged("install", controller.Options{
		Reconciler:            reconcile.Func(i.reconcile),
		Logger:                log.Log,
		RateLimiter:           workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, 3*time.Second),
		ReconciliationTimeout: 2 * time.Minute,
		SkipNameValidation:    new(true),
	})
	if err != nil {
		return err
	}
	err = reconciler.Watch(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		go i.follow(ctx, func() { queue.Add(reconcile.Request{}) })
		return nil
	}))
	if err != nil {
		return err
	}
	return reconciler.Start(ctx)
}

// follow calls changed at first, and whenever the policies, the kinds or the configurations change.
func (i *Installer) follow(ctx context.Context, changed func()) {
	for _, resource := range []string{"mutatingwebhookconfigurations", "validatingwebhookconfigurations"} {
		i.Cluster.OnChange(ctx, cluster.Source{Resource: admissionregistrationv1.SchemeGroupVersion.WithResource(resource), Name: Name}, changed)
	}
	work.Follow(ctx, i.Cluster.Kinds, i.Policies, func(*policy.Set) bool {
		changed()
		return true
	})
}

func (i *Installer) reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var published admissionregistrationv1.ValidatingWebhookConfiguration
	if err := i.Client.Get(ctx, client.ObjectKey{Name: Name}, &published); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	var trusted []byte
	if len(published.Webhooks) > 0 {
		trusted = published.Webhooks[0].ClientConfig.CABundle
	}
	bundle, again, err := i.Certificates.Renew(ctx, trusted)
	if err != nil {
		return reconcile.Result{}, fmt.Errorf("renew the certificates: %w", err)
	}

	if i.Policies.Current() != i.planned {
		if err := i.pace.Wait(ctx); err != nil {
			return reconcile.Result{}, err
		}
		// A CRD may have been applied a moment before its policy.
		latest := i.Policies.Current()
		if err := i.Cluster.Kinds.Refresh(); err != nil {
			return reconcile.Result{}, err
		}
		i.planned = latest
	}
	snapshot := i.planned
	revision, err := i.configure(ctx, snapshot, bundle)
	if policies := snapshot.Set.Policies(); len(policies) > 0 && !i.AdmissionOnly {
		if err == nil && revision != i.reached {
			err = i.probe(ctx, policies[0], revision)
		}
		if i.reached = ""; err == nil {
			i.reached = revision
		}
		if err == nil || errors.Is(err, errUnreachable) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			err = errors.Join(err, i.writeStatuses(ctx, snapshot, err))
		}
	}
	if err != nil && ctx.Err() != context.Canceled {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: min(again, resync)}, nil
}
