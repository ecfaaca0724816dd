package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// confine refuses a namespaced policy's access to any other namespace.
func (p *Policy) confine(namespace string) error {
	if p.Namespace != "" && namespace != p.Namespace {
		return outage{fmt.Errorf("a Policy in namespace %s cannot reach namespace %q", p.Namespace, tree.Brief(namespace))}
	}
	return nil
}

// ownNamespace refuses at load what confine would refuse on every request.
func (c *compiler) ownNamespace(written string, path *field.Path) {
	if text, err := template.Parse(written); err == nil {
		if namespace, static := text.Static(); static && namespace != "" {
			c.check(path, c.policy.confine(namespace))
		}
	}
}

// confineKind keeps a namespaced policy to namespaced objects in its own namespace.
func (s *scope) confineKind(apiVersion, kind, namespace string) error {
	p := s.rule.Policy
	if p.Namespace == "" {
		return nil
	}
	namespaced, err := s.cluster().Namespaced(apiVersion, kind)
	if err == nil && !namespaced {
		err = fmt.Errorf("a Policy cannot reach %s, which is at cluster scope", tree.Brief(kind))
	}
	return cmp.Or(p.confine(namespace), err)
}

// checkAPIPath accepts only a path that every server reads the same way, and
// for a namespaced policy only a read within its namespace.
func (p *Policy) checkAPIPath(method, address string) error {
	path, _, _ := strings.Cut(address, "?")
	steps := strings.Split(strings.Trim(path, "/"), "/")
	var err error
	switch _, parseErr := url.ParseRequestURI(address); {
	case parseErr != nil || !strings.HasPrefix(path, "/") || strings.Contains(path, "//"):
		err = errors.New("is not an absolute path")
	case strings.Contains(address, "#") || strings.ContainsAny(path, "%\\") || slices.Contains(steps, "..") || slices.Contains(steps, "."):
		err = errors.New("has a dot segment, an escape or a fragment")
	case p.Namespace != "":
		err = p.checkWithinNamespace(method, steps)
	}
	if err != nil {
		return outage{fmt.Errorf("the API path %q %w", tree.Brief(address), err)}
	}
	return nil
}

func (p *Policy) checkWithinNamespace(method string, steps []string) error {
	prefix := map[string]int{"api": 2, "apis": 3}[steps[0]]
	if prefix == 0 || len(steps) < prefix+2 || steps[prefix] != "namespaces" || steps[prefix+1] != p.Namespace {
		return fmt.Errorf("is outside namespace %s", p.Namespace)
	}
	inside := steps[prefix+2:]
	switch {
	case len(inside) > 2 && inside[2] != "status" && inside[2] != "scale":
		return errors.New("names a subresource that a Policy cannot call")
	case method != http.MethodGet && !slices.Equal(inside, []string{"localsubjectaccessreviews"}):
		return errors.New("would be written to, which a Policy cannot do")
	}
	return nil
}
