package server

import (
	"context"
	"slices"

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

// addBackground starts the work beside admission, and has the handler tell it of requests.
func (g *gate) addBackground(ctx context.Context, handler *webhook.Handler) error {
	g.globals, g.permissions = global.New(ctx, g.cluster), access.New(g.cluster)
	g.cluster.Globals = g.globals.Get
	judges, err := g.judges()
	if err != nil || g.AdmissionOnly {
		return err
	}
	reporter := report.New(ctx, report.Options{
		Cluster: g.cluster, Policies: g.policies, Engine: g.engine, Judges: judges,
		Interval: g.ScanInterval, RegistryRate: g.RegistryRate, WriteRate: g.ReportRate,
	})
	generator := generate.New(generate.Options{
		Cluster: g.cluster, Policies: g.policies, Engine: g.engine, Judges: judges,
		Namespace: g.Namespace, Interval: g.ScanInterval, Failed: reporter.Failed,
	})
	handler.Observe, handler.Commit = reporter.Observe, generator.Commit
	g.leaderWork = append(g.leaderWork, reporter.Scan, generator.Run, g.globals.WriteStatuses)
	return g.manager.Add(manager.RunnableFunc(func(context.Context) error {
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
