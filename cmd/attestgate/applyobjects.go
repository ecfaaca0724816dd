package main

import (
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/offline"
)

// product is an object that apply can print or save.
type product struct {
	object policy.Object
	// source is the document it was made from, and file its name in an --output folder.
	source *offline.Document
	file   string
	// heading says who made it, and is empty for a resource that no rule changed.
	heading string
}

// products returns each resource as patched, followed by the targets and generated objects that it triggers.
func (all *applied) products() (products []product) {
	for _, outcome := range all.outcomes {
		var patchers []string
		var triggered []product
		for _, r := range outcome.Results {
			if r.Details == nil || r.Status != policy.Pass {
				continue
			}
			by := r.Rule.Policy
			if r.Details.Patched != nil || len(r.Details.Images) > 0 {
				patchers = append(patchers, by.Key())
			}
			for _, target := range r.Details.Targets {
				triggered = append(triggered, product{target.Patched, all.run.Cluster.Source(target.Original), offline.Reference(target.Original).Name + "-mutated",
					fmt.Sprintf("policy %s patched the target %s:", by.Key(), offline.Describe(target.Original))})
			}
			for _, generated := range r.Details.Generated {
				triggered = append(triggered, product{generated.Object, all.run.Cluster.Source(generated.Source), by.Name + "-generated",
					fmt.Sprintf("policy %s generated %s:", by.Key(), offline.Describe(generated.Object))})
			}
		}
		own := product{outcome.Patched, outcome.Document, offline.Reference(outcome.Object).Name + "-mutated", ""}
		if patchers != nil && len(policy.Diff(outcome.Object, outcome.Patched)) > 0 {
			own.heading = fmt.Sprintf("policy %s applied to %s:", strings.Join(slices.Compact(patchers), ", "), offline.Describe(outcome.Object))
		}
		products = append(append(products, own), triggered...)
	}
	return products
}

// printObjects prints what changed under headings, or every object as bare YAML.
func (all *applied) printObjects(w io.Writer, bare bool) error {
	for _, p := range all.products() {
		if !bare && p.heading == "" {
			continue
		}
		if !bare {
			p.object = offline.Redacted(p.object)
			fmt.Fprintln(w, printable(p.heading))
		}
		text, err := p.source.Marshal(p.object)
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "%s---\n", text)
	}
	return nil
}

// saveObjects writes every object to one YAML file, or to files in a folder.
func (all *applied) saveObjects(path string) error {
	files := map[string][]byte{}
	for _, p := range all.products() {
		text, err := p.source.Marshal(p.object)
		if err != nil {
			return err
		}
		file := path
		if extension := strings.ToLower(filepath.Ext(path)); extension != ".yaml" && extension != ".yml" {
			file = filepath.Join(path, url.PathEscape(p.file)+".yaml")
		}
		if files[file] != nil {
			files[file] = append(files[file], "---\n"...)
		}
		files[file] = append(files[file], text...)
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		// The objects may be Secrets.
		if err := os.WriteFile(file, files[file], 0o600); err != nil {
			return err
		}
	}
	return nil
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// writeExceptions prints a PolicyException for each failure, which covers that rule and object alone.
func (all *applied) writeExceptions(w io.Writer, ttl time.Duration) error {
	type object = policy.Object
	for _, outcome := range all.outcomes {
		ref := offline.Reference(outcome.Object)
		selected := object{"kinds": []string{ref.Kind}, "names": []string{ref.Name}}
		if ref.Namespace != "" {
			selected["namespaces"] = []string{ref.Namespace}
		}
		for _, r := range outcome.Results {
			if r.Status != policy.Fail || r.Rule.Spec == nil {
				continue
			}
			name := strings.Join([]string{r.Rule.Policy.Name, r.Rule.Name, offline.Describe(outcome.Object)}, "-")
			metadata := object{"name": strings.Trim(notInName.ReplaceAllString(strings.ToLower(name), "-"), "-")}
			if ttl > 0 {
				metadata["labels"] = object{"cleanup.kyverno.io/ttl": ttl.String()}
			}
			fmt.Fprintln(w, "---")
			err := writeData(w, "yaml", object{"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": object{
				"exceptions": []object{{"policyName": r.Rule.Policy.Key(), "ruleNames": []string{r.Rule.Name}}},
				"match":      object{"all": []object{{"resources": selected}}},
			}})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
