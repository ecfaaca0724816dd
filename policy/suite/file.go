package suite

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/policy/offline"
)

// file is a kyverno-test.yaml. Its paths start at its own folder.
type file struct {
	offline.Header `json:",inline"`
	// Name is the older spelling of metadata.name.
	Name             string             `json:"name"`
	Policies         []string           `json:"policies"`
	Resources        []string           `json:"resources"`
	TargetResources  []string           `json:"targetResources"`
	ParamResources   []string           `json:"paramResources"`
	ClusterResources []string           `json:"clusterResources"`
	Exceptions       []string           `json:"exceptions"`
	Context          string             `json:"context"`
	Variables        string             `json:"variables"`
	Values           *offline.Values    `json:"values"`
	UserInfo         string             `json:"userinfo"`
	Responses        []offline.Response `json:"apiCallResponses"`
	Globals          []global           `json:"globalContextEntries"`
	// ImageLayouts maps image references to the OCI layouts that stand in for their registry.
	ImageLayouts map[string]string `json:"imageLayouts"`
	Results      []expectation     `json:"results"`
}

// unsupported are fields of the format that only other policy kinds or assertion trees use.
var unsupported = []string{"checks", "jsonPayload", "jsonPayloads", "httpPayloads", "envoyPayloads"}

// global is made-up data for a GlobalContextEntry.
type global struct {
	Name string `json:"name"`
	Data any    `json:"data"`
	// FieldPath is a JMESPath that narrows the data.
	FieldPath   string `json:"fieldPath"`
	Projections []struct {
		Name     string `json:"name"`
		JMESPath string `json:"path"`
	} `json:"projections"`
	Resources     []any    `json:"resources"`
	ResourceFiles []string `json:"resourceFiles"`
}

// expectation is an item of results.
type expectation struct {
	Policy        string           `json:"policy"`
	Rule          string           `json:"rule"`
	Kind          string           `json:"kind"`
	Resources     []string         `json:"resources"`
	ResourceSpecs []resourceSpec   `json:"resourceSpecs"`
	Result        wgpolicy.Outcome `json:"result"`
	Operation     string           `json:"operation"`
	FailOnMissing bool             `json:"failOnMissingResources"`

	PatchedResources   string   `json:"patchedResources"`
	GeneratedResource  string   `json:"generatedResource"`
	GeneratedResources []string `json:"generatedResources"`
	CloneSource        string   `json:"cloneSourceResource"`

	// A policy's kind is known from its file, so these change nothing.
	IsVAP              bool `json:"isVap"`
	IsValidating       bool `json:"isValidatingAdmissionPolicy"`
	IsMutating         bool `json:"isMutatingAdmissionPolicy"`
	IsValidatingPolicy bool `json:"isValidatingPolicy"`
	IsMutatingPolicy   bool `json:"isMutatingPolicy"`
	IsGeneratingPolicy bool `json:"isGeneratingPolicy"`
	IsDeletingPolicy   bool `json:"isDeletingPolicy"`
	IsImagePolicy      bool `json:"isImageValidatingPolicy"`

	// The older spellings.
	Resource        string           `json:"resource"`
	Namespace       string           `json:"namespace"`
	Status          wgpolicy.Outcome `json:"status"`
	PatchedResource string           `json:"patchedResource"`
}

// resourceSpec selects resources. An empty field selects any.
type resourceSpec struct {
	Group       string `json:"group"`
	Version     string `json:"version"`
	Kind        string `json:"kind"`
	Namespace   string `json:"namespace"`
	Subresource string `json:"subresource"`
	Name        string `json:"name"`
}

func (s resourceSpec) String() string {
	return strings.Join(slices.DeleteFunc([]string{s.Namespace, s.Kind, s.Name}, func(part string) bool { return part == "" }), "/")
}

func (s resourceSpec) selects(object policy.Object) bool {
	ref := offline.Reference(object)
	kind := ref.GroupVersionKind()
	return cmp.Or(s.Name, ref.Name) == ref.Name && cmp.Or(s.Namespace, ref.Namespace) == ref.Namespace &&
		cmp.Or(s.Kind, kind.Kind) == kind.Kind && cmp.Or(s.Group, kind.Group) == kind.Group && cmp.Or(s.Version, kind.Version) == kind.Version
}

// specs returns the resources that the expectation names, as name or namespace/name.
func (e *expectation) specs() []resourceSpec {
	specs := slices.Clone(e.ResourceSpecs)
	kind := e.Kind[strings.LastIndexByte(e.Kind, '/')+1:]
	for _, name := range append(slices.Clone(e.Resources), e.Resource) {
		spec := resourceSpec{Kind: kind, Namespace: e.Namespace, Name: name}
		// The table of Kyverno's CLI shows apiVersion/Kind/namespace/name, which people paste.
		if steps := strings.Split(name, "/"); len(steps) > 1 {
			spec.Namespace, spec.Name = steps[len(steps)-2], steps[len(steps)-1]
		}
		if name != "" {
			specs = append(specs, spec)
		}
	}
	return specs
}

var outcomes = []string{"pass", "fail", "skip", "warn", "error"}

func decodeFile(d *offline.Document) (*file, error) {
	for _, field := range unsupported {
		if d.Object[field] != nil {
			return nil, d.Errorf([]string{field}, "%s is not supported", field)
		}
	}
	var f file
	if err := d.Into(&f); err != nil {
		return nil, err
	}
	for field, count := range map[string]int{"policies": len(f.Policies), "resources": len(f.Resources), "results": len(f.Results)} {
		if count == 0 {
			return nil, d.Errorf([]string{field}, "the test needs policies, resources and results, or it tests nothing")
		}
	}
	for i := range f.Results {
		e := &f.Results[i]
		e.Result = wgpolicy.Outcome(strings.ToLower(string(cmp.Or(e.Result, e.Status))))
		if !slices.Contains(outcomes, string(e.Result)) {
			return nil, d.Errorf([]string{"results", strconv.Itoa(i), "result"}, "result %q is none of %s%s",
				e.Result, strings.Join(outcomes, ", "), offline.Suggest(string(e.Result), outcomes...))
		}
	}
	seen := map[string]bool{}
	for i, r := range f.Responses {
		call, status := strings.ToUpper(r.Method)+" "+cmp.Or(r.URL, r.URLPath), r.Reply.StatusCode
		if seen[call] || status != 0 && (status < 100 || status > 599) {
			return nil, d.Errorf([]string{"apiCallResponses", strconv.Itoa(i)}, "a response needs a method and URL of its own, and a status from 100 to 599")
		}
		seen[call] = true
	}
	return &f, nil
}

func (g global) load(ctx context.Context, d *offline.Document) (loaded *offline.Global, err error) {
	loaded = &offline.Global{Data: g.Data}
	if g.Resources != nil || g.ResourceFiles != nil {
		if g.Data != nil || g.Resources != nil && g.ResourceFiles != nil {
			return nil, fmt.Errorf("%s: give only one of data, resources and resourceFiles", g.Name)
		}
		documents, err := offline.ReadObjects(ctx, d.Beside(g.ResourceFiles...)...)
		if err != nil {
			return nil, err
		}
		items := append([]any{}, g.Resources...)
		for _, document := range documents {
			items = append(items, document.Object)
		}
		loaded.Data = items
	}
	for _, p := range g.Projections {
		loaded.Projections = append(loaded.Projections, api.Projection(p))
	}
	loaded.Data, err = policy.Project(g.FieldPath, loaded.Data)
	return loaded, err
}
