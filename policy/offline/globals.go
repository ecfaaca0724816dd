package offline

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/expr"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Global is made-up data for a GlobalContextEntry.
type Global struct {
	Name string `json:"name"`
	Data any    `json:"data"`
	// FieldPath is a JMESPath that narrows Data.
	FieldPath   string       `json:"fieldPath"`
	Projections []Projection `json:"projections"`
}

// Projection is a named JMESPath over an entry's data.
type Projection struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// Global returns made-up data, or what a GlobalContextEntry among the objects selects.
func (c *Cluster) Global(ctx context.Context, name string) (any, error) {
	return c.global(ctx, c, name)
}

// global works out each name once, however many resources read it.
func (c *Cluster) global(ctx context.Context, from policy.Cluster, name string) (any, error) {
	load, _ := c.globals.LoadOrStore(name, sync.OnceValues(func() (any, error) { return c.project(ctx, from, name) }))
	return load.(func() (any, error))()
}

func (c *Cluster) project(ctx context.Context, from policy.Cluster, name string) (any, error) {
	entry, err := c.entry(ctx, from, name)
	projection := ""
	if dot := strings.LastIndexByte(name, '.'); entry == nil && err == nil && dot > 0 {
		projection = name[dot+1:]
		entry, err = c.entry(ctx, from, name[:dot])
	}
	if err != nil || entry == nil {
		return nil, cmp.Or(err, fmt.Errorf("there is no GlobalContextEntry %q", name))
	}
	data, err := search(entry.FieldPath, entry.Data)
	if err != nil || projection == "" {
		return data, err
	}
	for _, p := range entry.Projections {
		if p.Name == projection {
			return search(p.Path, data)
		}
	}
	return nil, fmt.Errorf("GlobalContextEntry %q has no projection %q", entry.Name, projection)
}

func (c *Cluster) entry(ctx context.Context, from policy.Cluster, name string) (*Global, error) {
	if i := slices.IndexFunc(c.Globals, func(g Global) bool { return g.Name == name }); i >= 0 {
		return &c.Globals[i], nil
	}
	object, err := from.Get(ctx, "", "GlobalContextEntry", "", name)
	if object == nil {
		return nil, err
	}
	entry, source, call := &Global{Name: name}, tree.Map(object, "spec", "kubernetesResource"), tree.Map(object, "spec", "apiCall")
	for _, p := range tree.List(object, "spec", "projections") {
		entry.Projections = append(entry.Projections, Projection{tree.String(p, "name"), tree.String(p, "jmesPath")})
	}
	if source == nil {
		entry.Data, err = from.Call(ctx, callOf(call))
		return entry, err
	}
	root, scope := "/api", ""
	if group := tree.String(source, "group"); group != "" {
		root = "/apis/" + group
	}
	if namespace := tree.String(source, "namespace"); namespace != "" {
		scope = "namespaces/" + namespace
	}
	list, err := from.Call(ctx, policy.Call{Path: path.Join(root, tree.String(source, "version"), scope, tree.String(source, "resource"))})
	entry.Data = tree.Get(list, "items")
	return entry, err
}

func callOf(spec policy.Object) policy.Call {
	call := policy.Call{
		Method: tree.String(spec, "method"), Path: tree.String(spec, "urlPath"),
		URL: tree.String(spec, "service", "url"), CABundle: tree.String(spec, "service", "caBundle"), Headers: map[string]string{},
	}
	for _, header := range tree.List(spec, "service", "headers") {
		call.Headers[tree.String(header, "key")] = tree.String(header, "value")
	}
	body := policy.Object{}
	for _, member := range tree.List(spec, "data") {
		body[tree.String(member, "key")] = tree.Get(member, "value")
	}
	if call.Method == http.MethodPost {
		call.Body = []byte(tree.Text(body))
	}
	return call
}

func search(expression string, data any) (any, error) {
	if expression == "" {
		return data, nil
	}
	compiled, err := expr.Compile(expression)
	if err != nil {
		return nil, err
	}
	return compiled.Search(data, wallClock{})
}

type wallClock struct{}

func (wallClock) Lookup(string) (any, bool, error) { return nil, false, nil }
func (wallClock) Context() context.Context         { return context.Background() }
func (wallClock) Now() time.Time                   { return time.Now() }
