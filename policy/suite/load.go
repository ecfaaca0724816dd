package suite

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/attestgate/attestgate/policy/offline"
)

// test is a test file with everything that it names.
type test struct {
	*file
	document *offline.Document
	opts     Options
	bundle   *offline.Bundle
	// run lacks only its Cluster, which depends on the scenario.
	run                           offline.Run
	resources, targets, furniture []*offline.Document
	user                          offline.UserInfo
	globals                       map[string]*offline.Global

	scenarios map[scenario]*evaluation
	expected  map[string][]*offline.Document
	// violated holds the rules that a check saw fail.
	violated []ruleName
	// found counts the checks whose resource and rule exist.
	found int
}

// scenario is what one expectation may change about the evaluation.
type scenario struct{ operation, cloneSource string }

type evaluation struct {
	cluster  *offline.Cluster
	outcomes []offline.Outcome
}

func load(ctx context.Context, d *offline.Document, opts Options) (*test, error) {
	f, err := decodeFile(d)
	if err != nil {
		return nil, err
	}
	t := &test{file: f, document: d, opts: opts, scenarios: map[scenario]*evaluation{}, expected: map[string][]*offline.Document{}}
	if t.bundle, err = offline.LoadPolicies(ctx, d.Beside(f.Policies...)...); err != nil {
		return nil, err
	}
	var errs []error
	read := func(with func(context.Context, ...string) ([]*offline.Document, error), paths ...string) []*offline.Document {
		documents, err := with(ctx, d.Beside(paths...)...)
		errs = append(errs, err)
		return documents
	}
	t.resources, t.targets = read(offline.ReadObjects, f.Resources...), read(offline.ReadObjects, f.TargetResources...)
	t.furniture = read(offline.ReadContext, slices.Concat(f.ParamResources, f.ClusterResources, []string{f.Context})...)
	t.run = offline.Run{Policies: t.bundle.Policies}
	t.run.Exceptions, err = offline.CompileExceptions(read(offline.ReadObjects, f.Exceptions...))
	if f.Values == nil {
		f.Values = &offline.Values{}
		errs = append(errs, offline.ReadInto(ctx, f.Values, d.Beside(f.Variables)...))
	} else if f.Variables != "" {
		errs = append(errs, d.Errorf([]string{"variables"}, "give only one of values and variables"))
	}
	errs = append(errs, err, offline.ReadInto(ctx, &t.user, d.Beside(f.UserInfo)...), t.makeEngine())
	t.globals = map[string]*offline.Global{}
	for i, g := range f.Globals {
		if t.globals[g.Name], err = g.load(ctx, d); err != nil {
			errs = append(errs, d.Errorf([]string{"globalContextEntries", strconv.Itoa(i)}, "%w", err))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if len(t.resources) == 0 {
		return nil, d.Errorf([]string{"resources"}, "the resource files hold no object")
	}
	t.dropRepeats()
	return t, nil
}

// dropRepeats keeps the first of the resources that have one name, since a result cannot tell them apart.
func (t *test) dropRepeats() {
	seen := map[string]bool{}
	t.resources = slices.DeleteFunc(t.resources, func(d *offline.Document) bool {
		name := offline.Reference(d.Object).APIVersion + " " + offline.Describe(d.Object)
		if seen[name] {
			t.bundle.Warnings = append(t.bundle.Warnings, d.Errorf(nil, "%s is defined again; only the first is tested", name).Error())
			return true
		}
		seen[name] = true
		return false
	})
}

func (t *test) makeEngine() (err error) {
	if t.opts.Engine == nil {
		return nil
	}
	layouts := maps.Clone(t.ImageLayouts)
	for image, path := range layouts {
		layouts[image] = t.document.Beside(cmp.Or(path, "."))[0]
	}
	t.run.Engine, err = t.opts.Engine(layouts)
	return err
}

// evaluate runs every policy on every resource, once for each scenario.
func (t *test) evaluate(ctx context.Context, s scenario) (*evaluation, error) {
	if known, ok := t.scenarios[s]; ok {
		return known, nil
	}
	sources, err := t.read(ctx, s.cloneSource)
	if err != nil {
		return nil, err
	}
	cluster := offline.NewCluster(t.bundle.Others, t.resources, t.furniture, t.targets, sources)
	cluster.Values, cluster.User, cluster.Responses, cluster.Globals = *t.Values, t.user, t.Responses, t.globals
	if s.operation != "" {
		cluster.Values.Overrides = map[string]any{"request.operation": s.operation}
	}
	t.run.Cluster = cluster
	outcomes, err := t.run.Evaluate(ctx, t.resources)
	if err == nil {
		t.scenarios[s] = &evaluation{cluster, outcomes}
	}
	return t.scenarios[s], err
}

// read returns the objects in files that an expectation names.
func (t *test) read(ctx context.Context, paths ...string) (documents []*offline.Document, err error) {
	for _, path := range paths {
		if _, known := t.expected[path]; !known && path != "" {
			found, err := offline.ReadObjects(ctx, t.document.Beside(path)...)
			if len(found) == 0 {
				return nil, cmp.Or(err, errors.New(path+" holds no object"))
			}
			t.expected[path] = found
		}
		documents = append(documents, t.expected[path]...)
	}
	return documents, nil
}
