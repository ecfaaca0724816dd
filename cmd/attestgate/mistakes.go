package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/offline"
)

// This file catches the slips that would otherwise let an object or a rule drop out of a run unnoticed.

// misspeltKinds warns of resources that escape the rules only by how they or the rules spell a kind.
func misspeltKinds(policies []*policy.Policy, resources []*offline.Document) (warnings []string) {
	var matched []string
	for _, p := range policies {
		for _, rule := range p.Rules {
			for _, route := range rule.Routes() {
				matched = append(matched, route.Kind)
			}
		}
	}
	slices.Sort(matched)
	matched = slices.Compact(matched)
	stem := func(kind string) string { return strings.TrimRight(strings.ToLower(kind), "es") }
	for _, d := range resources {
		ref := offline.Reference(d.Object)
		if slices.Contains(matched, ref.Kind) {
			continue
		}
		// Real kinds can be as close as Role and Route, so only one that Kubernetes lacks may be a typo.
		kind := ref.GroupVersionKind()
		unknown := scheme.Scheme.IsVersionRegistered(kind.GroupVersion()) && !scheme.Scheme.Recognizes(kind)
		isNear := func(other string) bool {
			return stem(other) == stem(ref.Kind) || unknown && offline.Suggest(ref.Kind, other) != ""
		}
		if at := slices.IndexFunc(matched, isNear); at >= 0 {
			warnings = append(warnings, d.Errorf([]string{"kind"}, "the kind is %q, but rules match %q", ref.Kind, matched[at]).Error())
		}
	}
	return warnings
}

// watchedValue is a flag that tells when it is set.
type watchedValue struct {
	pflag.Value
	onSet func()
}

func (v watchedValue) Set(text string) error {
	v.onSet()
	return v.Value.Set(text)
}

// strayResource refuses what the shell makes of --resource deploy/*.yaml: the flag
// gets one file, and the others would be read among the policies and never judged.
func strayResource(bundle *offline.Bundle, paths []string, afterResource []int) error {
	for i, path := range paths {
		isInPath := func(d *offline.Document) bool {
			below, err := filepath.Rel(offline.Shown(path), d.File)
			return err == nil && filepath.IsLocal(below)
		}
		if slices.Contains(afterResource, i) && slices.ContainsFunc(bundle.Others, isInPath) && !slices.ContainsFunc(bundle.Sources, isInPath) {
			return fmt.Errorf("%s holds no policy, and --resource takes one path: repeat the flag or name the folder. "+
				"Objects for rules to look up go before it", offline.Shown(path))
		}
	}
	return nil
}

// strayPolicy likewise refuses pin --policy policies/*.yaml, which would apply only the first file.
func strayPolicy(loaded []*policy.Policy, policyPaths, paths []string, files []*manifestFile) error {
	isStray := func(p *policy.Policy) bool {
		return hasImageRule(p) && !slices.ContainsFunc(loaded, func(other *policy.Policy) bool { return other.Key() == p.Key() })
	}
	for _, file := range files {
		isBeside := func(path string) bool { return filepath.Dir(path) == filepath.Dir(file.Name) }
		if !slices.ContainsFunc(policyPaths, isBeside) || !slices.Contains(paths, file.Name) {
			continue
		}
		// A policy that is not valid has no rule to miss.
		if bundle, _ := offline.Compile(file.Documents); slices.ContainsFunc(bundle.Policies, isStray) {
			return fmt.Errorf("%s holds image rules, and --policy takes one path: repeat the flag or name the folder", file.Name)
		}
	}
	return nil
}
