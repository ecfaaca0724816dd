package offline

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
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
	data, err := policy.Project(entry.FieldPath, entry.Data)
	if err != nil || projection == "" {
		return data, err
	}
	for _, p := range entry.Projections {
		if p.Name == projection {
			return policy.Project(p.Path, data)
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
	entry, source := &Global{Name: name}, tree.Map(object, "spec", "kubernetesResource")
	for _, p := range tree.List(object, "spec", "projections") {
		entry.Projections = append(entry.Projections, Projection{tree.String(p, "name"), tree.String(p, "jmesPath")})
	}
	if source == nil {
		var call api.RepeatedCall
		if err = tree.Into(tree.Get(object, "spec", "apiCall"), &call); err == nil {
			entry.Data, err = from.Call(ctx, policy.GlobalCall(call.APICall))
		}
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
