package offline

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// Global is the data of a GlobalContextEntry.
type Global struct {
	Data        any
	Projections []api.Projection
}

// Global returns made-up data, or what a GlobalContextEntry selects.
// It works out each name once, however many resources read it.
func (c *Cluster) Global(ctx context.Context, name string) (any, error) {
	load, _ := c.projected.LoadOrStore(name, sync.OnceValues(func() (any, error) { return c.project(ctx, name) }))
	return load.(func() (any, error))()
}

func (c *Cluster) project(ctx context.Context, name string) (any, error) {
	entry, err := c.entry(ctx, name)
	if entry != nil {
		return entry.Data, err
	}
	dot := strings.LastIndexByte(name, '.')
	if err == nil && dot > 0 {
		entry, err = c.entry(ctx, name[:dot])
	}
	if err != nil || entry == nil {
		return nil, cmp.Or(err, fmt.Errorf("there is no GlobalContextEntry %q", name))
	}
	for _, p := range entry.Projections {
		if p.Name == name[dot+1:] {
			return policy.Project(p.JMESPath, entry.Data)
		}
	}
	return nil, fmt.Errorf("GlobalContextEntry %q has no projection %q", name[:dot], name[dot+1:])
}

func (c *Cluster) entry(ctx context.Context, name string) (*Global, error) {
	if given := c.Globals[name]; given != nil {
		return given, nil
	}
	object, err := c.Get(ctx, "", "GlobalContextEntry", "", name)
	var spec api.GlobalContextSpec
	if err = cmp.Or(err, tree.Into(object["spec"], &spec)); err != nil || object == nil {
		return nil, err
	}
	entry, watched := &Global{Projections: spec.Projections}, spec.KubernetesResource
	switch {
	case watched != nil:
		root := "/api/" + watched.Version
		if watched.Group != "" {
			root = path.Join("/apis", watched.Group, watched.Version)
		}
		if watched.Namespace != "" {
			root += "/namespaces/" + watched.Namespace
		}
		entry.Data, err = c.Call(ctx, policy.Call{Path: path.Join(root, watched.Resource)})
		entry.Data = tree.Get(entry.Data, "items")
	case spec.APICall != nil:
		entry.Data, err = c.Call(ctx, policy.GlobalCall(spec.APICall.APICall))
	default:
		err = fmt.Errorf("GlobalContextEntry %q needs kubernetesResource or apiCall", name)
	}
	return entry, err
}
