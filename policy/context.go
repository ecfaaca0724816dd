package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// contextEntry is a variable that a rule defines.
type contextEntry struct {
	// path is the name, which with dots sets a field of a variable.
	path []string
	load loader
	// authored is set if no part of the value can come from a request.
	authored bool
	origin   template.Origin
	// computed marks an entry that reads nothing outside, and supplied one from a values file.
	computed, supplied bool
}

// maxContextBytes holds the largest reply of the API server and as much again made from it.
const maxContextBytes = 128 << 20

type loader func(*scope) (any, error)

func (c *compiler) context(written []api.ContextEntry, path *field.Path) (entries []*contextEntry) {
	// An entry that reads a later one fails only if it is itself read.
	for _, w := range written {
		c.variables.defined = append(c.variables.defined, splitName(w.Name)[0])
	}
	for i, w := range written {
		at := path.Index(i)
		entry, origin := &contextEntry{path: splitName(w.Name)}, template.FromCluster
		if w.Name == "" {
			c.errs = append(c.errs, field.Required(at.Child("name"), ""))
		} else if slices.Contains(builtInVariables, entry.path[0]) || loopVariable.MatchString(w.Name) {
			c.forbid(at.Child("name"), fmt.Sprintf("%q is a built-in variable", entry.path[0]))
		}
		switch c.oneOf(at, given{"variable", w.Variable != nil}, given{"configMap", w.ConfigMap != nil}, given{"apiCall", w.APICall != nil},
			given{"imageRegistry", w.ImageRegistry != nil}, given{"globalReference", w.GlobalReference != nil}) {
		case "variable":
			entry.computed, origin = true, c.variableOrigin(w.Variable)
			entry.load, entry.authored = c.variableEntry(w.Variable, at.Child("variable"))
		case "configMap":
			entry.load, entry.authored = c.configMapEntry(w.ConfigMap, at.Child("configMap")), true
			origin = template.FromAuthor
		case "apiCall":
			entry.load = c.callEntry(w.APICall, at.Child("apiCall"))
		case "imageRegistry":
			entry.load = c.imageEntryData(w.ImageRegistry, at.Child("imageRegistry"))
			if origins := c.variables.origins; origins.Of(w.ImageRegistry.Reference).Sent() { // who names the image wrote what it says
				origin = template.FromRequest | origins.OfFilter(w.ImageRegistry.JMESPath)
			}
		case "globalReference":
			entry.load, origin = c.globalEntry(w.GlobalReference, at.Child("globalReference")), template.FromAuthor
		}
		if len(entry.path) > 1 { // the variable keeps its other fields
			origin |= c.variables.origins[entry.path[0]]
		}
		entry.origin, c.variables.origins[entry.path[0]] = origin, origin
		// A ConfigMap and a global entry are shared between requests.
		if w.ConfigMap == nil && w.GlobalReference == nil {
			entry.load = entry.load.measured()
		}
		entries = append(entries, entry)
	}
	return entries
}

// measured counts a value towards maxContextBytes for as long as its rule or foreach element keeps it.
func (load loader) measured() loader {
	return func(s *scope) (any, error) {
		value, err := load(s)
		size, total := tree.Size(value, maxContextBytes), 0
		for link := s; link.parent != nil; link = link.parent {
			if link.element != nil || link.parent.parent == nil {
				link.held, size = link.held+size, 0
				total += link.held
			}
		}
		if total > maxContextBytes {
			return nil, outage{fmt.Errorf("the context entries hold more than %d MiB", maxContextBytes>>20)}
		}
		return value, err
	}
}

func (c *compiler) variableEntry(w *api.Variable, path *field.Path) (_ loader, authored bool) {
	var load loader
	switch {
	case w.Value != nil:
		value := c.value(c.decode(w.Value, path), path.Child("value"))
		load = c.filtered(func(s *scope) (any, error) { return value.Eval(s) }, w.JMESPath, path)
		authored = value != nil && value.Static() && w.JMESPath == "" && w.Default == nil
	case w.JMESPath != "":
		expression := c.expression(w.JMESPath, path.Child("jmesPath"))
		load = func(s *scope) (any, error) { return expression.Eval(s) }
	case w.Default != nil:
		load = func(*scope) (any, error) { return nil, nil }
	default:
		c.errs = append(c.errs, field.Required(path, "needs value or jmesPath"))
	}
	fallback := c.fallback(w.Default, path)
	return func(s *scope) (any, error) {
		value, err := load(s)
		if fallback != nil && value == nil && !errors.As(err, &outage{}) && !errors.Is(err, template.ErrTooLarge) {
			return fallback.Eval(s)
		}
		if value == nil && err == nil {
			err = errors.New("the variable is null and has no default")
		}
		return value, err
	}, authored
}

func (c *compiler) variableOrigin(w *api.Variable) template.Origin {
	written, origins := tree.Map(c.tree(w, nil)), c.variables.origins
	origin := origins.Of(written["value"]) | origins.Of(written["default"])
	if w.JMESPath == "" {
		return origin
	}
	if w.Value != nil {
		return origin | origins.OfFilter(w.JMESPath)
	}
	return origin | origins.Of("{{ "+w.JMESPath+" }}")
}

func (c *compiler) fallback(raw *apiextensionsv1.JSON, path *field.Path) *template.Value {
	if raw == nil {
		return nil
	}
	return c.value(c.decode(raw, path), path.Child("default"))
}

// filtered passes what load gives through an entry's jmesPath, if it has one.
func (c *compiler) filtered(load loader, jmesPath string, path *field.Path) loader {
	filter := c.filter(jmesPath, path.Child("jmesPath"))
	if filter == nil {
		return load
	}
	return func(s *scope) (any, error) {
		data, err := load(s)
		if err != nil {
			return nil, err
		}
		return filter.Search(data, s)
	}
}

func (c *compiler) configMapEntry(w *api.ObjectReference, path *field.Path) loader {
	if w.Name == "" {
		c.errs = append(c.errs, field.Required(path.Child("name"), ""))
	}
	p := c.policy
	c.ownNamespace(w.Namespace, path.Child("namespace"))
	name, namespace := c.text(w.Name, path.Child("name")), c.text(cmp.Or(w.Namespace, p.Namespace, "default"), path.Child("namespace"))
	return func(s *scope) (any, error) {
		name, nameErr := name.Render(s, nil)
		namespace, err := namespace.Render(s, nil)
		if err = cmp.Or(nameErr, err); err != nil {
			return nil, err
		}
		return s.mustRead(p, "v1", "ConfigMap", namespace, name)
	}
}

func (c *compiler) globalEntry(w *api.GlobalReference, path *field.Path) loader {
	if c.policy.Namespace != "" {
		c.forbid(path, "a Policy reads only its own namespace, and a GlobalContextEntry may hold any")
	}
	if w.Name == "" {
		c.errs = append(c.errs, field.Required(path.Child("name"), ""))
	}
	name := c.text(w.Name, path.Child("name"))
	return c.filtered(func(s *scope) (any, error) {
		name, err := name.Render(s, nil)
		if err != nil {
			return nil, err
		}
		data, err := s.cluster().Global(s.ctx, name)
		if err != nil {
			return nil, outage{fmt.Errorf("reading GlobalContextEntry %s: %w", name, err)}
		}
		return data, nil
	}, w.JMESPath, path)
}
