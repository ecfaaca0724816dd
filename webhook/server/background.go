package server

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook"
)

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

// newBackground is called once the gate has its cluster, policies and engine, before
// the first request. What every replica must run is added to g.manager.
func newBackground(g *gate) (background, error) {
	return background{check: func(_ context.Context, p *policy.Policy, _ *authenticationv1.UserInfo) ([]string, error) {
		for _, rule := range p.Rules {
			if !g.AdmissionOnly && (rule.Type == policy.GenerateRule || rule.Type == policy.MutateExistingRule) {
				return nil, fmt.Errorf("rule %s: generate and mutate.targets are not applied in a cluster", rule.Name)
			}
		}
		return nil, nil
	}}, nil
}
