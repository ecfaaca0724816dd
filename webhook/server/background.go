package server

import (
	"context"
	"errors"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/access"
	"github.com/attestgate/attestgate/webhook/generate"
	"github.com/attestgate/attestgate/webhook/global"
	"github.com/attestgate/attestgate/webhook/report"
)

// BackgroundOptions paces the work beside admission. docs/background.md describes each under its flag.
type BackgroundOptions struct {
	ScanInterval             time.Duration
	RegistryRate, ReportRate float64
}

// background is the work that the gate does beside answering requests.
type background struct {
	// lead runs on the leader. Each function returns when its context ends, and is
	// called again in the next term. An error before that ends the process.
	lead []func(context.Context) error
	// observe is told of each admission that is not a dry run, on the replica that answered it. It must not block.
	observe func(webhook.Admission)
	// commit is called before a request is finally allowed, unless it is a dry run. An error refuses it.
	commit func(context.Context, webhook.Admission) error
	// check gives remarks on a policy, or says why a policy cannot do its work. It is called with the author when the
	// policy is submitted, and with nil each time the leader looks over the statuses.
	check func(ctx context.Context, p *policy.Policy, author *authenticationv1.UserInfo) (remarks []string, err error)
}

// newBackground is called once the gate has its cluster, policies and engine, before the first request.
func newBackground(ctx context.Context, g *gate) (background, error) {
	options := g.Background
	if options.ScanInterval < time.Second || !(options.RegistryRate > 0 && options.ReportRate > 0) {
		return background{}, errors.New("--scan-interval must be at least 1s, and --scan-registry-rate and --report-rate above 0")
	}
	globals, permissions := global.New(ctx, g.cluster), access.New(g.cluster)
	g.cluster.Globals = globals.Get
	b := background{check: func(ctx context.Context, p *policy.Policy, author *authenticationv1.UserInfo) (remarks []string, err error) {
		// A policy admitted in admission-only mode writes later, so its author is checked then too.
		if author != nil {
			err = permissions.Author(ctx, p, *author)
		}
		if err == nil && !g.AdmissionOnly {
			remarks, err = permissions.Check(ctx, p)
		}
		return append(remarks, globals.Remarks(ctx, p)...), err
	}}
	judges, err := g.judges()
	if err != nil || g.AdmissionOnly {
		return b, err
	}
	reporter := report.New(ctx, report.Options{
		Cluster: g.cluster, Policies: g.policies, Engine: g.engine, Judges: judges,
		Interval: options.ScanInterval, RegistryRate: options.RegistryRate, WriteRate: options.ReportRate,
	})
	generator := generate.New(generate.Options{
		Cluster: g.cluster, Policies: g.policies, Engine: g.engine, Judges: judges,
		Namespace: g.Namespace, Interval: options.ScanInterval, Failed: reporter.Failed,
	})
	b.observe, b.commit = reporter.Observe, generator.Commit
	b.lead = append(b.lead, reporter.Scan, generator.Run, globals.WriteStatuses)
	return b, g.manager.Add(manager.RunnableFunc(func(context.Context) error {
		reporter.Wait()
		return nil
	}))
}

// judges returns what the webhooks' namespace selectors ask of an object, for the objects that no request brings.
func (g *gate) judges() (func(context.Context, policy.Object) bool, error) {
	selector, err := metav1.LabelSelectorAsSelector(g.NamespaceSelector)
	return func(ctx context.Context, object policy.Object) bool {
		u := unstructured.Unstructured{Object: object}
		name := u.GetNamespace()
		if u.GroupVersionKind() == corev1.SchemeGroupVersion.WithKind("Namespace") {
			name = u.GetName()
		}
		if excluded := slices.Contains(g.ExcludedNamespaces, name); excluded || name == "" || g.NamespaceSelector == nil {
			return !excluded
		}
		// What cannot be found out is judged.
		namespace, _ := g.cluster.Get(ctx, "v1", "Namespace", "", name)
		return namespace == nil || selector.Matches(labels.Set((&unstructured.Unstructured{Object: namespace}).GetLabels()))
	}, err
}
