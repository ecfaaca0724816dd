package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

const autogenAnnotation = "pod-policies.kyverno.io/autogen-controllers"

var (
	podControllers = []string{"DaemonSet", "Deployment", "Job", "StatefulSet", "ReplicaSet", "ReplicationController", "CronJob"}

	templatePath     = []string{"spec", "template"}
	cronTemplatePath = []string{"spec", "jobTemplate", "spec", "template"}

	podFieldInJMESPath = regexp.MustCompile(`\brequest\.(object|oldObject)(\.(spec|metadata))\b`)
	podFieldInCEL      = regexp.MustCompile(`\b(object|oldObject)(\.\??(spec|metadata))\b`)
)

// derivedRule is a Pod rule rewritten for controllers.
type derivedRule struct {
	source any
	origin int
}

// deriveRules rewrites a policy's Pod rules, given as trees, for the controllers that its annotation lists.
func deriveRules(p *api.Policy, sources []any) (derived []derivedRule) {
	controllers := podControllers
	if listed := strings.ReplaceAll(p.Annotations[autogenAnnotation], " ", ""); listed != "" && !strings.EqualFold(listed, "all") {
		controllers = strings.Split(listed, ",")
	}
	if strings.EqualFold(controllers[0], "none") || slices.ContainsFunc(p.Spec.Rules, preventsAutogen) {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(controllers), func(kind string) bool { return kind == "CronJob" || kind == "Pod" })
	for i, rule := range p.Spec.Rules {
		if !slices.ContainsFunc(filtersOf(&rule.Match), namesPod) || rule.Mutate != nil && len(rule.Mutate.Targets) > 0 {
			continue
		}
		if len(others) > 0 {
			derived = append(derived, derivedRule{deriveRule(sources[i], "autogen-", others, templatePath), i})
		}
		if slices.Contains(controllers, "CronJob") {
			derived = append(derived, derivedRule{deriveRule(sources[i], "autogen-cronjob-", []string{"CronJob"}, cronTemplatePath), i})
		}
	}
	return derived
}

func filtersOf(block *api.MatchResources) []api.ResourceFilter {
	if block == nil {
		return nil
	}
	return slices.Concat(block.Any, block.All, []api.ResourceFilter{block.ResourceFilter})
}

func isPod(written string) bool {
	kind, err := match.ParseKind(written)
	return err == nil && kind.Kind == "Pod" && kind.SubResource == ""
}

func namesPod(filter api.ResourceFilter) bool {
	return slices.ContainsFunc(filter.Resources.Kinds, isPod)
}

// preventsAutogen finds what would mean something else on a controller. One such rule turns autogen off for its policy.
func preventsAutogen(rule api.Rule) bool {
	if g := rule.Generate; g != nil && (g.Kind != "" || len(g.ForEach)+len(g.CloneList.Kinds) > 0) {
		return true
	}
	if m := rule.Mutate; m != nil {
		if loops, _ := tree.From(m.ForEach); m.PatchesJSON6902 != "" || strings.Contains(tree.Text(loops), `"patchesJson6902":`) {
			return true
		}
	}
	return slices.ContainsFunc(slices.Concat(filtersOf(&rule.Match), filtersOf(rule.Exclude)), func(f api.ResourceFilter) bool {
		r := f.Resources
		return r.Name != "" || len(r.Names)+len(r.Annotations) > 0 || r.Selector != nil || len(r.Kinds) > 1 && namesPod(f)
	})
}

func deriveRule(source any, prefix string, kinds, template []string) any {
	shift := "." + strings.Join(template, ".")
	rule := tree.MapStrings(source, func(path []string, s string) string {
		if path[0] == "celPreconditions" || len(path) > 1 && path[1] == "cel" {
			return podFieldInCEL.ReplaceAllString(s, "${1}"+shift+"${2}")
		}
		return podFieldInJMESPath.ReplaceAllString(s, "request.${1}"+shift+"${2}")
	}).(map[string]any)

	// MapStrings made a copy, which nobody shares yet.
	name := prefix + tree.String(source, "name")
	rule["name"] = name[:min(len(name), maxNameBytes)]
	for _, name := range []string{"match", "exclude"} {
		block := tree.Map(rule, name)
		for _, filter := range slices.Concat(tree.List(block, "any"), tree.List(block, "all"), []any{block}) {
			if written := tree.List(filter, "resources", "kinds"); len(written) == 1 && isPod(tree.Text(written[0])) {
				tree.Map(filter, "resources")["kinds"], _ = tree.From(kinds)
			} else if name == "match" && len(written) > 0 {
				// The rule as written already covers its other kinds, where nothing is shifted.
				clear(filter.(map[string]any))
			}
		}
	}
	nestPatterns(tree.Map(rule, "validate"), template, true)
	nestPatterns(tree.Map(rule, "mutate"), template, true)
	return rule
}

// nestPatterns moves what describes the whole Pod down to the template.
func nestPatterns(holder map[string]any, template []string, wholePod bool) {
	if patch := holder["patchStrategicMerge"]; patch != nil {
		holder["patchStrategicMerge"] = tree.With(nil, template, patch)
	}
	if pattern := holder["pattern"]; pattern != nil && wholePod {
		holder["pattern"] = tree.With(nil, template, pattern)
	}
	for i, pattern := range tree.List(holder, "anyPattern") {
		if wholePod {
			tree.List(holder, "anyPattern")[i] = tree.With(nil, template, pattern)
		}
	}
	for _, loop := range tree.List(holder, "foreach") {
		nestPatterns(tree.Map(loop), template, wholePod && tree.Get(loop, "elementScope") == false)
	}
}
