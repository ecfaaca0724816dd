package main

import (
	"cmp"
	"net/url"
	"path"
	"path/filepath"
	"strings"

	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/policy/offline"
)

// sarif returns the failures and errors as a SARIF 2.1.0 log.
func (a *applyCommand) sarif() any {
	type object = map[string]any
	rules, results, declared := []object{}, []object{}, map[string]bool{}
	for i, found := range offline.FindAll(a.outcomes) {
		outcome := a.outcomes[i]
		for _, f := range found {
			p := f.Rule.Policy
			id := strings.TrimSuffix(p.Key()+"/"+f.Rule.Origin, "/")
			if !declared[id] {
				declared[id] = true
				title := cmp.Or(p.Annotations["policies.kyverno.io/title"], id)
				rules = append(rules, object{"id": id, "shortDescription": object{"text": title},
					"fullDescription": object{"text": cmp.Or(p.Annotations["policies.kyverno.io/description"], title)}})
			}
			level := "error"
			if a.verdict(f.Result) == wgpolicy.Warn {
				level = "warning"
			}
			for _, place := range f.Places {
				location := object{"logicalLocations": []object{{"fullyQualifiedName": offline.Describe(outcome.Object), "kind": "resource"}}}
				if place.Line > 0 {
					location["physicalLocation"] = object{"artifactLocation": object{"uri": fileURI(outcome.Document.File)}, "region": object{"startLine": place.Line}}
				}
				text := strings.TrimSpace(offline.Describe(outcome.Object) + ": " + f.Text() + "\n" + place.String())
				results = append(results, object{"ruleId": id, "level": level, "message": object{"text": sarifText.Replace(text)}, "locations": []object{location}})
			}
		}
	}
	return object{
		"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0",
		"runs": []object{{"tool": object{"driver": object{"name": "attestgate", "rules": rules}}, "results": results}},
	}
}

// sarifText keeps a message from being read as a link or a placeholder (SARIF 2.1.0, 3.11.5 and 3.11.6).
var sarifText = strings.NewReplacer("](", `\](`, "{", "{{", "}", "}}")

func fileURI(file string) string {
	if offline.IsURL(file) {
		return file
	}
	uri := url.URL{Path: filepath.ToSlash(filepath.Clean(file))}
	if filepath.IsAbs(file) {
		uri.Scheme, uri.Path = "file", path.Join("/", uri.Path) // C: is no host
	}
	return uri.String()
}
