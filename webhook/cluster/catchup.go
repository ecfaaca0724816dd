package cluster

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/policy/api"
)

const (
	// policyRetry is the longest pause, before jitter, between attempts to follow the policies.
	policyRetry = 500 * time.Millisecond
	// catchUpTime covers the leader's next attempt, then another replica's watch and list.
	catchUpTime = 6 * policyRetry
)

func (s Source) holdsPolicies() bool {
	return s.Resource == api.ClusterPolicies || s.Resource == api.Policies
}

// noting records when a call for the policies fails.
func noting[T any](c *Cluster, call func(context.Context, metav1.ListOptions) (T, error)) func(context.Context, metav1.ListOptions) (T, error) {
	return func(ctx context.Context, options metav1.ListOptions) (T, error) {
		result, err := call(ctx, options)
		if err != nil {
			c.lostPolicies.Store(time.Now().UnixNano())
		}
		return result, err
	}
}

// CatchingUp returns for how much longer, after an outage of the API server,
// other replicas may still be enforcing older policies. It is zero or less if they should not.
func (c *Cluster) CatchingUp() time.Duration {
	return catchUpTime - time.Since(time.Unix(0, c.lostPolicies.Load()))
}
