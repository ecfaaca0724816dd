// Package access asks the API server whether the gate, and a policy's author, may do what the policy does.
//
// Start with [New], [Checker.Check] and [Checker.Author].
package access

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	advice = "grant it in a ClusterRole labelled attestgate.io/aggregate-to-gate=true"
	// maxNamed bounds the resources that one message names.
	maxNamed = 8
)

// need is one permission. An empty namespace or name means all.
type need = authorizationv1.ResourceAttributes

// Checker checks permissions.
type Checker struct {
	cluster *cluster.Cluster
	// granted spares the API server when many policies need the same of the gate.
	granted *cache.Cache[need, bool]
	// unscanned has what scans lack, by the kinds that a policy matches.
	unscanned *cache.Cache[string, string]
}

// New returns a Checker for the gate behind c.
func New(c *cluster.Cluster) *Checker {
	return &Checker{c, cache.New[need, bool](cache.Options{MaxEntries: 4096}), cache.New[string, string](cache.Options{MaxEntries: 1024})}
}

// Author returns an error if a user could not do directly what a policy would have the gate write and copy.
func (c *Checker) Author(ctx context.Context, p *policy.Policy, author authenticationv1.UserInfo) error {
	extra := map[string]authorizationv1.ExtraValue{}
	for key, values := range author.Extra {
		extra[key] = authorizationv1.ExtraValue(values)
	}
	for _, rule := range p.Rules {
		for _, a := range rule.Access {
			if resource, err := c.cluster.Kinds.Find(a.Kind.GroupVersion().String(), a.Kind.Kind); err == nil && p.Namespace != "" && !resource.Namespaced {
				return fmt.Errorf("rule %s: a Policy cannot reach %s, which is at cluster scope", rule.Name, a.Kind.Kind)
			}
		}
		lacks, err := lacking(ctx, c.writes(rule, true), func(ctx context.Context, n need) (bool, error) {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				ResourceAttributes: &n, User: author.Username, UID: author.UID, Groups: author.Groups, Extra: extra,
			}}
			err := c.ask(ctx, "subjectaccessreviews", review)
			return review.Status.Allowed, err
		})
		if lacks != "" || err != nil {
			return cmp.Or(err, fmt.Errorf("rule %s: its author %s may not %s", rule.Name, author.Username, lacks))
		}
	}
	return nil
}

// Check returns an error if the gate lacks a permission that a policy needs to write.
// What only keeps it from seeing existing objects is a remark, since admission still works.
func (c *Checker) Check(ctx context.Context, p *policy.Policy) (remarks []string, _ error) {
	allowed := func(ctx context.Context, n need) (bool, error) {
		return c.granted.Get(ctx, n, func(ctx context.Context) (cache.Entry[bool], error) {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &n}}
			if err := c.ask(ctx, "selfsubjectaccessreviews", review); err != nil || !review.Status.Allowed {
				return cache.Entry[bool]{}, err
			}
			return cache.Entry[bool]{Value: true, TTL: 10 * time.Second}, nil
		})
	}
	var scanned []policy.Route
	var kinds strings.Builder
	for _, rule := range p.Rules {
		if rule.Access == nil {
			if p.Background && rule.Type != policy.MutateRule {
				for _, route := range rule.Routes() {
					scanned = append(scanned, route)
					fmt.Fprintln(&kinds, route.Group, route.Version, route.Kind, route.SubResource)
				}
			}
			continue
		}
		verbs := []string{"get", "list"}
		if synchronizes(rule) {
			verbs = append(verbs, "watch")
		}
		if lacks, err := lacking(ctx, append(c.writes(rule, false), c.reads(rule.Routes(), verbs...)...), allowed); lacks != "" || err != nil {
			return nil, cmp.Or(err, fmt.Errorf("rule %s: the gate may not %s: %s", rule.Name, lacks, advice))
		}
	}
	lacks, _ := c.unscanned.Get(ctx, kinds.String(), func(ctx context.Context) (entry cache.Entry[string], err error) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		if entry.Value, err = lacking(ctx, c.reads(scanned, "get", "list", "watch"), allowed); entry.Value == "" {
			entry.TTL = time.Minute
		}
		return entry, err
	})
	if lacks != "" {
		remarks = append(remarks, fmt.Sprintf("some objects are not scanned, since the gate may not %s: %s", lacks, advice))
	}
	return remarks, nil
}

func (c *Checker) ask(ctx context.Context, resource string, review metav1.Object) error {
	return work.At(c.cluster, authorizationv1.SchemeGroupVersion.WithResource(resource), "").Save(ctx, review, review)
}

func synchronizes(rule *policy.Rule) bool {
	return rule.Type == policy.GenerateRule && rule.Spec.Generate.Synchronize
}

// reads returns what it takes to see the objects that some routes cover.
func (c *Checker) reads(routes []policy.Route, verbs ...string) (needs []need) {
	for _, route := range routes {
		for _, r := range work.Resources(c.cluster.Kinds, route) {
			needs = append(needs, each(need{Group: r.Group, Resource: r.Resource}, verbs...)...)
		}
	}
	return needs
}

// writes returns what a rule's targets and sources take. Where a variable gives the kind, the gate
// finds out when it writes, but an author must be allowed every kind: nobody asks the author again.
func (c *Checker) writes(rule *policy.Rule, author bool) (needs []need) {
	for _, a := range rule.Access {
		n := need{Group: "*", Resource: "*", Subresource: literal(a.SubResource), Namespace: cmp.Or(rule.Policy.Namespace, literal(a.Namespace)), Name: literal(a.Name)}
		if resource, err := c.cluster.Kinds.Find(a.Kind.GroupVersion().String(), a.Kind.Kind); err == nil {
			if n.Group, n.Resource = resource.Group, resource.Resource; !resource.Namespaced {
				n.Namespace = ""
			}
		} else if !author {
			continue
		}
		// RBAC knows no name when an object is created or listed.
		anyName, everywhere, whole := n, need{Group: n.Group, Resource: n.Resource}, n
		anyName.Name, whole.Subresource = "", ""
		switch {
		case a.Source || rule.Type == policy.MutateExistingRule:
			if needs = append(needs, each(whole, "get")...); a.Name == "" || strings.ContainsAny(a.Name+a.Namespace, "*?") || a.Namespace == "" && n.Namespace == "" {
				whole.Name = ""
				needs = append(needs, each(whole, "list")...)
			}
			if !a.Source {
				needs = append(needs, each(n, "patch")...)
			}
		case synchronizes(rule):
			needs = slices.Concat(needs, each(anyName, "create"), each(n, "get", "update", "patch", "delete"))
		case rule.Policy.ServerSideApply:
			needs = slices.Concat(needs, each(anyName, "create"), each(n, "patch"))
		default:
			needs = append(needs, each(anyName, "create")...)
		}
		if !author && synchronizes(rule) {
			needs = append(needs, each(everywhere, "list", "watch")...)
		}
		if author && !a.Source && n.Group == rbacv1.GroupName {
			needs = append(needs, grants(rule, n))
		}
	}
	return needs
}

// grants returns what it takes to hand out permissions. The API server would measure them against the gate's, not the author's.
func grants(rule *policy.Rule, written need) need {
	if !strings.HasSuffix(written.Resource, "bindings") {
		written.Verb = "escalate"
		return written
	}
	bind := need{Verb: "bind", Group: rbacv1.GroupName, Resource: "*", Namespace: written.Namespace}
	g := rule.Spec.Generate
	if g == nil || g.Data == nil {
		return bind
	}
	// Keys are read as the API server reads them, in their own letter case. One with a variable could replace another.
	data, _ := policy.Decode(g.Data.Raw)
	role, _ := data["roleRef"].(policy.Object)
	for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(data)), maps.Keys(role)) {
		if literal(key) == "" {
			return bind
		}
	}
	kind, _ := role["kind"].(string)
	if name, _ := role["name"].(string); literal(kind) != "" {
		bind.Resource, bind.Name = strings.ToLower(kind)+"s", literal(name)
	}
	return bind
}

// literal returns nothing for text that a variable or a wildcard may make anything.
func literal(written string) string {
	if strings.ContainsAny(written, "{*?") {
		return ""
	}
	return written
}

func each(n need, verbs ...string) (needs []need) {
	for _, n.Verb = range verbs {
		needs = append(needs, n)
	}
	return needs
}

// lacking names the needs that are not allowed, as in "create, delete secrets in namespace shop".
func lacking(ctx context.Context, needs []need, allowed func(context.Context, need) (bool, error)) (string, error) {
	seen := map[need]bool{}
	needs = slices.DeleteFunc(needs, func(n need) (again bool) {
		again, seen[n] = seen[n], true
		return again
	})
	var asking errgroup.Group
	asking.SetLimit(8)
	answers := make([]bool, len(needs))
	for i, n := range needs {
		asking.Go(func() (err error) {
			answers[i], err = allowed(ctx, n)
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return "", fmt.Errorf("cannot check permissions: %w", err)
	}
	var objects []string
	verbs := map[string][]string{}
	for i, n := range needs {
		if answers[i] {
			continue
		}
		object := strings.TrimSuffix(strings.TrimSuffix(n.Resource+"."+n.Group, ".")+"/"+n.Subresource, "/")
		if n.Namespace != "" {
			object += " in namespace " + n.Namespace
		}
		if verbs[object] == nil {
			objects = append(objects, object)
		}
		if !slices.Contains(verbs[object], n.Verb) {
			verbs[object] = append(verbs[object], n.Verb)
		}
	}
	for i, object := range objects {
		objects[i] = strings.Join(verbs[object], ", ") + " " + object
	}
	if len(objects) > maxNamed {
		objects = append(objects[:maxNamed], fmt.Sprintf("and %d more", len(objects)-maxNamed))
	}
	return strings.Join(objects, "; "), nil
}
