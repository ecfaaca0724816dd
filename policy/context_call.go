package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

func (c *compiler) callEntry(w *api.ContextAPICall, path *field.Path) loader {
	prepare, fallback := c.call(&w.APICall, path), c.fallback(w.Default, path)
	filter := c.filter(w.JMESPath, path.Child("jmesPath"))
	return func(s *scope) (any, error) {
		call, err := prepare(s)
		if err != nil {
			return nil, err
		}
		reply, err := s.cluster().Call(s.ctx, call)
		if err != nil && fallback != nil {
			// The author has said what a failed call means.
			return fallback.Eval(s)
		}
		if err != nil {
			return nil, outage{fmt.Errorf("calling %s: %w", describe(call), err)}
		}
		if filter != nil {
			reply, err = filter.Search(reply, s)
		}
		if reply == nil && fallback != nil {
			return fallback.Eval(s)
		}
		return reply, err
	}
}

// describe leaves out a URL's user and query, which may hold a credential.
func describe(call Call) string {
	if u, err := url.Parse(call.URL); err == nil && call.URL != "" {
		return u.Host + u.Path
	}
	return tree.Brief(call.Path)
}

func (c *compiler) call(w *api.APICall, path *field.Path) late[Call] {
	method, p := c.choice(path.Child("method"), w.Method, http.MethodGet, http.MethodPost), c.policy
	address, headers, data := w.URLPath, Object{}, Object{}
	var caBundle string
	if c.oneOf(path, given{"urlPath", w.URLPath != ""}, given{"service", w.Service != nil}) == "service" {
		if p.Namespace != "" {
			c.forbid(path.Child("service"), "a Policy cannot call services: use a ClusterPolicy")
		}
		address, caBundle = w.Service.URL, w.Service.CABundle
		for _, header := range w.Service.Headers {
			headers[header.Key] = header.Value
		}
	}
	for _, member := range w.Data {
		data[member.Key] = c.decode(member.Value, path.Child("data"))
	}
	addressText := c.text(address, path)
	rest := c.value(Object{"headers": headers, "data": data, "caBundle": caBundle}, path)
	if addressText != nil && w.URLPath != "" {
		if static, isStatic := addressText.Static(); isStatic {
			c.check(path.Child("urlPath"), p.checkAPIPath(method, static))
		}
	}
	return func(s *scope) (Call, error) {
		call := Call{Method: method}
		address, addressErr := addressText.Render(s, escapeInURL)
		values, err := rest.Eval(s)
		if err = cmp.Or(addressErr, err); err != nil {
			return call, err
		}
		if method == http.MethodPost {
			call.Body, _ = json.Marshal(tree.Get(values, "data")) // a tree always encodes
		}
		if w.Service == nil {
			call.Path = address
			return call, p.checkAPIPath(method, address)
		}
		call.URL, call.CABundle, call.Headers = address, tree.String(values, "caBundle"), map[string]string{}
		for name, value := range tree.Map(values, "headers") {
			call.Headers[name] = tree.Text(value)
		}
		return call, nil
	}
}

// escapeInURL keeps a value from starting a query, adding a parameter or
// leaving its place in a host or a path. A value that starts the URL is taken as it is.
func escapeInURL(before, value string, _ template.Origin) (string, error) {
	switch {
	case before == "":
		return value, nil
	case strings.Contains(before, "?"):
		return strings.NewReplacer("%3D", "=", "%2C", ",").Replace(url.QueryEscape(value)), nil
	case strings.Contains(before, "://") && strings.Count(before, "/") == 2 && strings.ContainsAny(value, "/@"):
		return "", outage{fmt.Errorf("%q cannot stand in a URL's host", tree.Brief(value))}
	case strings.ContainsAny(value, "?#%\\") || slices.Contains(strings.Split(value, "/"), ".."):
		return "", outage{fmt.Errorf("%q cannot stand in a URL's path", tree.Brief(value))}
	}
	return value, nil
}
