package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/cluster"
)

// Name is that of both webhook configurations.
const Name = "attestgate"

// Remove deletes the webhook configurations. It needs no running gate.
func Remove(ctx context.Context, c client.Client) error {
	named := metav1.ObjectMeta{Name: Name}
	return errors.Join(
		client.IgnoreNotFound(c.Delete(ctx, &admissionregistrationv1.MutatingWebhookConfiguration{ObjectMeta: named})),
		client.IgnoreNotFound(c.Delete(ctx, &admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: named})))
}

// configure writes the webhook configurations for some policies, and returns their fingerprint.
func (i *Installer) configure(ctx context.Context, snapshot *cluster.Snapshot, bundle []byte) (revision string, err error) {
	hooks := map[webhook.Phase][]hook{}
	for _, phase := range phases {
		hooks[phase] = planner{Options: i.Options, phase: phase, match: i.Cluster.Kinds.Match, stamp: snapshot.Stamp}.plan(snapshot.Set)
	}
	strict := cell{service: service{timeout: 10, fail: true}}
	resources := []string{api.ClusterPolicies.Resource, api.Policies.Resource, api.PolicyExceptions.Resource}
	hooks[webhook.Validate] = append(hooks[webhook.Validate], hook{cell: strict, name: "policies", path: webhook.CheckPath,
		rules: []admissionregistrationv1.RuleWithOperations{newRule(api.Group, resources, admissionregistrationv1.Create, admissionregistrationv1.Update)}})

	text, err := json.Marshal([]any{i.webhooks(hooks[webhook.Mutate], bundle), i.webhooks(hooks[webhook.Validate], bundle)})
	if err != nil {
		return "", err
	}
	revision = cluster.Fingerprint("%s", text)
	for _, phase := range phases {
		err := i.write(ctx, phase, i.webhooks(append(hooks[phase], probeHook(phase, revision)), bundle))
		if apierrors.IsInvalid(err) {
			// One policy's condition that this API server cannot compile must not hold up the others.
			for h := range hooks[phase] {
				hooks[phase][h].conditions = nil
			}
			err = i.write(ctx, phase, i.webhooks(append(hooks[phase], probeHook(phase, revision)), bundle))
		}
		if err != nil {
			return "", fmt.Errorf("write the webhook configuration %s: %w", Name, err)
		}
	}
	return revision, nil
}

// In this order, a new image rule pins tags before it starts to demand digests.
var phases = []webhook.Phase{webhook.Mutate, webhook.Validate}

// webhooks spells out every default, so that what is stored compares equal.
func (i *Installer) webhooks(hooks []hook, bundle []byte) (webhooks []admissionregistrationv1.ValidatingWebhook) {
	for _, h := range hooks {
		address := admissionregistrationv1.WebhookClientConfig{CABundle: bundle}
		if i.WebhookURL != "" {
			address.URL = new(strings.TrimSuffix(i.WebhookURL, "/") + h.path)
		} else {
			address.Service = &admissionregistrationv1.ServiceReference{Namespace: i.Namespace, Name: i.Service, Path: &h.path, Port: new(int32(443))}
		}
		failure := admissionregistrationv1.Ignore
		if h.fail {
			failure = admissionregistrationv1.Fail
		}
		webhooks = append(webhooks, admissionregistrationv1.ValidatingWebhook{
			Name: h.name + ".attestgate.svc", ClientConfig: address, Rules: h.rules, MatchConditions: h.conditions,
			NamespaceSelector: &metav1.LabelSelector{MatchExpressions: h.requirements}, ObjectSelector: &metav1.LabelSelector{},
			FailurePolicy: &failure, TimeoutSeconds: &h.timeout, AdmissionReviewVersions: []string{"v1"},
			MatchPolicy: new(admissionregistrationv1.Equivalent), SideEffects: new(admissionregistrationv1.SideEffectClassNoneOnDryRun),
		})
	}
	return webhooks
}

// write stores one phase's configuration, if it differs.
func (i *Installer) write(ctx context.Context, phase webhook.Phase, webhooks []admissionregistrationv1.ValidatingWebhook) error {
	validating, mutating := &admissionregistrationv1.ValidatingWebhookConfiguration{}, &admissionregistrationv1.MutatingWebhookConfiguration{}
	object, metadata := client.Object(validating), &validating.ObjectMeta
	if phase == webhook.Mutate {
		object, metadata = mutating, &mutating.ObjectMeta
	}
	metadata.Name = Name
	done, err := controllerutil.CreateOrUpdate(ctx, i.Client, object, func() error {
		validating.Webhooks, mutating.Webhooks = webhooks, nil
		for _, w := range webhooks {
			mutating.Webhooks = append(mutating.Webhooks, admissionregistrationv1.MutatingWebhook{
				Name: w.Name, ClientConfig: w.ClientConfig, Rules: w.Rules, MatchConditions: w.MatchConditions,
				NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector,
				FailurePolicy: w.FailurePolicy, TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions,
				MatchPolicy: w.MatchPolicy, SideEffects: w.SideEffects, ReinvocationPolicy: new(admissionregistrationv1.IfNeededReinvocationPolicy),
			})
		}
		metav1.SetMetaDataLabel(metadata, "app.kubernetes.io/managed-by", Name)
		// Otherwise AKS edits the selectors, and it and the gate take turns for ever.
		metav1.SetMetaDataAnnotation(metadata, "admissions.enforcer/disabled", "true")
		return adopt(ctx, i.Client, i.Owner, object)
	})
	if err == nil && done != controllerutil.OperationResultNone {
		slog.Info("webhook configuration "+string(done), "phase", phase, "webhooks", len(webhooks))
	}
	return err
}

// adopt makes the garbage collector delete an object along with a ClusterRole, if one is named.
func adopt(ctx context.Context, c client.Client, role string, object client.Object) error {
	if role == "" {
		return nil
	}
	var owner rbacv1.ClusterRole
	if err := c.Get(ctx, client.ObjectKey{Name: role}, &owner); err != nil {
		return err
	}
	return controllerutil.SetOwnerReference(&owner, object, c.Scheme())
}
