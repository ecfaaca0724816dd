package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/webhook/cluster"
)

// loadCluster points the run at a live cluster, and returns the objects that its policies could select.
func (a *applyCommand) loadCluster(ctx context.Context) (resources []*offline.Document, err error) {
	config, err := loadKubeContext(a.kubeconfig, a.kubeContext)
	if err != nil {
		return nil, err
	}
	config.QPS = -1 // the API server limits us
	live, err := cluster.New(ctx, config, nil)
	if err != nil {
		return nil, err
	}
	a.run.Cluster.Live = live
	for _, kind := range routedKinds(live.Kinds, a.run.Policies) {
		if !kind.Namespaced && a.namespace != "" {
			continue
		}
		objects, err := live.List(ctx, kind.GroupVersion().String(), kind.Kind, a.namespace, nil)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			if len(a.resources) == 0 || slices.Contains(a.resources, offline.Reference(object).Name) {
				metadata, _ := object["metadata"].(policy.Object)
				delete(metadata, "managedFields")
				resources = append(resources, &offline.Document{Object: object})
			}
		}
	}
	for _, name := range a.resources {
		if !slices.ContainsFunc(resources, func(d *offline.Document) bool { return offline.Reference(d.Object).Name == name }) {
			return nil, fmt.Errorf("the cluster has no object named %q of a kind that the policies match", name)
		}
	}
	return resources, nil
}

// loadKubeContext reads a kubeconfig as kubectl does. An empty file or context means the usual one.
func loadKubeContext(file, context string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = file
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: pass --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return config, nil
}

// routedKinds returns each resource that some rule matches, in one version.
func routedKinds(kinds *cluster.Kinds, policies []*policy.Policy) (routed []cluster.Resource) {
	seen := map[schema.GroupResource]bool{}
	for _, p := range policies {
		for _, rule := range p.Rules {
			for _, route := range rule.Routes() {
				for _, r := range kinds.Match(route) {
					if r.SubResource == "" && slices.Contains(r.Verbs, "list") && !seen[r.GroupResource()] {
						seen[r.GroupResource()], routed = true, append(routed, r)
					}
				}
			}
		}
	}
	return routed
}
