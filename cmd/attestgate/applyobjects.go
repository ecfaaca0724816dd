package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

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
func (a *applyCommand) products() (products []product) {
	for _, outcome := range a.outcomes {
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
				triggered = append(triggered, product{target.Patched, a.run.Cluster.Source(target.Original), offline.Reference(target.Original).Name + "-mutated",
					fmt.Sprintf("policy %s patched the target %s:", by.Key(), offline.Describe(target.Original))})
			}
			for _, generated := range r.Details.Generated {
				triggered = append(triggered, product{generated.Object, a.run.Cluster.Source(generated.Source), by.Name + "-generated",
					fmt.Sprintf("policy %s generated %s:", by.Key(), offline.Describe(generated.Object))})
			}
		}
		own := product{outcome.Patched, outcome.Document, offline.Reference(outcome.Object).Name + "-mutated", ""}
		if patchers != nil && len(policy.Diff(outcome.Object, outcome.Patched)) > 0 {
			own.heading = fmt.Sprintf("policy %s applied to %s:", strings.Join(slices.Compact(patchers), ", "), offline.Describe(outcome.Object))
		}
		products = append(append(products, own), triggered...)
	}
	for _, d := range a.unjudged {
		products = append(products, product{d.Object, d, offline.Reference(d.Object).Name + "-mutated", ""})
	}
	return products
}

// printObjects prints what changed under headings, or every object as bare YAML.
func (a *applyCommand) printObjects(w io.Writer, bare bool) error {
	for _, p := range a.products() {
		if !bare && p.heading == "" {
			continue
		} else if !bare {
			p.object = offline.Redacted(p.object)
			fmt.Fprintln(w, printable(p.heading))
		}
		text, err := p.source.Marshal(p.object)
		if err == nil {
			_, err = fmt.Fprintf(w, "%s---\n", text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// saveObjects writes every object to one YAML file, or to files in a folder.
func (a *applyCommand) saveObjects() error {
	files := map[string][][]byte{}
	for _, p := range a.products() {
		text, err := p.source.Marshal(p.object)
		if err != nil {
			return err
		}
		file := a.output
		if extension := strings.ToLower(filepath.Ext(file)); extension != ".yaml" && extension != ".yml" {
			file = filepath.Join(file, url.PathEscape(p.file)+".yaml")
		}
		files[file] = append(files[file], text)
	}
	for file, texts := range files {
		// The objects may be Secrets.
		if err := cmp.Or(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, bytes.Join(texts, []byte("---\n")), 0o600)); err != nil {
			return err
		}
	}
	return nil
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// writeExceptions prints a PolicyException for each failure, which covers that rule and object alone.
func (a *applyCommand) writeExceptions(w io.Writer) error {
	type object = policy.Object
	for _, outcome := range a.outcomes {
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
			if a.exceptionTTL > 0 {
				metadata["labels"] = object{"cleanup.kyverno.io/ttl": a.exceptionTTL.String()}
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
