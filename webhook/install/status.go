package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/cluster"
)

// maxConditionBytes is within the CRD's limit on a condition's message.
const maxConditionBytes = 16 << 10

// probeHook is a webhook that only the probe of one revision matches: a dry run on a policy's status.
func probeHook(phase webhook.Phase, revision string) hook {
	expression := fmt.Sprintf("request.dryRun && has(request.options.fieldManager) && request.options.fieldManager == '%s-%s'", phase, revision)
	return hook{
		name: "probe", path: webhook.ProbePath,
		cell:  cell{service: service{timeout: 5, fail: true, conditions: []admissionregistrationv1.MatchCondition{{Name: "probe", Expression: expression}}}},
		rules: []admissionregistrationv1.RuleWithOperations{newRule(api.Group, []string{"clusterpolicies/status", "policies/status"}, admissionregistrationv1.Update)},
	}
}

// errUnreachable marks a probe that the API server could not deliver.
var errUnreachable = errors.New("the API server cannot call the gate")

// probe waits until the API server routes by a revision of the configurations, and reaches the gate.
func (i *Installer) probe(ctx context.Context, subject *policy.Policy, revision string) error {
	for _, phase := range phases {
		options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}, FieldManager: string(phase) + "-" + revision}
		backoff := wait.Backoff{Duration: 5 * time.Millisecond, Factor: 2, Steps: 10}
		err := wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (bool, error) {
			switch err := i.patchStatus(ctx, subject, []byte("{}"), options); {
			case err == nil:
				return false, nil
			case strings.Contains(err.Error(), webhook.ProbeAnswer):
				return true, nil
			case strings.Contains(err.Error(), "failed calling webhook"):
				return false, fmt.Errorf("%w: %w", errUnreachable, err)
			default:
				return false, err
			}
		})
		if err != nil {
			return fmt.Errorf("probe the webhooks: %w", err)
		}
	}
	return nil
}

// writeStatuses brings the status of each policy in a snapshot up to date. fault is why none is routed, if so.
func (i *Installer) writeStatuses(ctx context.Context, snapshot *cluster.Snapshot, fault error) (errs error) {
	routed := map[*policy.Policy]bool{}
	for _, p := range snapshot.Set.Policies() {
		routed[p] = true
	}
	start := time.Now()
	for _, stored := range i.Policies.Stored() {
		if !routed[stored.Policy] {
			continue
		}
		ready := i.condition(ctx, stored, fault)
		if ready.LastTransitionTime = stored.Ready.LastTransitionTime; ready == stored.Ready {
			continue
		}
		if ready.Status != stored.Ready.Status {
			ready.LastTransitionTime = metav1.Now()
		}
		patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": stored.UID}, "status": statusOf(stored.Policy, ready)})
		if err == nil {
			err = i.patchStatus(ctx, stored.Policy, patch, metav1.PatchOptions{FieldManager: cluster.FieldManager})
		}
		errs = errors.Join(errs, client.IgnoreNotFound(err))
		if i.Policies.Current() != snapshot && time.Since(start) > planInterval {
			break // routing the newer policies comes first, and the rest follows it
		}
	}
	return errs
}

func (i *Installer) condition(ctx context.Context, stored cluster.Stored, fault error) metav1.Condition {
	var remarks []string
	if stored.Err != nil {
		fault = stored.Err
	} else if fault == nil {
		remarks, fault = i.Check(ctx, stored.Policy)
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Succeeded", Message: "Ready", ObservedGeneration: stored.Generation}
	if fault != nil {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "Failed", fault.Error()
	} else if len(remarks) > 0 {
		ready.Message += ": " + strings.Join(remarks, "; ")
	}
	ready.Message = strings.ToValidUTF8(ready.Message[:min(len(ready.Message), maxConditionBytes)], "")
	return ready
}

func statusOf(p *policy.Policy, ready metav1.Condition) map[string]any {
	var count api.RuleCount
	var derived []*api.Rule
	for _, rule := range p.Rules {
		switch {
		case rule.Name != rule.Origin:
			if rule.Spec != nil {
				derived = append(derived, rule.Spec)
			}
		case rule.Type == policy.ValidateRule:
			count.Validate++
		case rule.Type == policy.ImageRule:
			count.VerifyImages++
		case rule.Type == policy.GenerateRule:
			count.Generate++
		default:
			count.Mutate++
		}
	}
	return map[string]any{"conditions": []metav1.Condition{ready}, "rulecount": count, "autogen": map[string]any{"rules": derived}}
}

func (i *Installer) patchStatus(ctx context.Context, p *policy.Policy, patch []byte, options metav1.PatchOptions) error {
	resource := api.Policies
	if p.Namespace == "" {
		resource = api.ClusterPolicies
	}
	_, err := i.Cluster.Metadata.Resource(resource).Namespace(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, patch, options, "status")
	return err
}
