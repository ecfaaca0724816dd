package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify/registry"
)

// imageRef is one image in an object.
type imageRef struct {
	// group and name place it in the variable images, as in images.containers.app.
	group, name string
	path        []string
	written     string
	image       registry.Image
	// err is set if the reference does not parse.
	err error
}

func newImageRef(group, name string, path []string, written string) imageRef {
	image, err := registry.ParseImage(written)
	return imageRef{group, name, path, written, image, err}
}

// podSpecPath is where a kind keeps its Pod spec. Custom controllers keep it where Deployments do.
func podSpecPath(kind string) []string {
	switch kind {
	case "Pod":
		return []string{"spec"}
	case "PodTemplate":
		return []string{"template", "spec"}
	case "CronJob":
		return slices.Concat(cronTemplatePath, []string{"spec"})
	}
	return []string{"spec", "template", "spec"}
}

var podImageFields = []struct {
	list string
	path []string
}{
	{"initContainers", []string{"image"}},
	{"containers", []string{"image"}},
	{"ephemeralContainers", []string{"image"}},
	{"volumes", []string{"image", "reference"}},
}

func podImages(kind string, object Object) (refs []imageRef) {
	base := podSpecPath(kind)
	spec := tree.Map(object, base...)
	for _, f := range podImageFields {
		for i, item := range tree.List(spec, f.list) {
			// A template may leave the image for another controller to fill in. Its Pods cannot.
			if written := tree.String(item, f.path...); strings.TrimSpace(written) != "" {
				refs = append(refs, newImageRef(f.list, tree.String(item, "name"), slices.Concat(base, []string{f.list, strconv.Itoa(i)}, f.path), written))
			}
		}
	}
	return refs
}

// imageExtractor finds images outside a Pod spec.
type imageExtractor struct {
	api.ImageExtractor
	steps  []string
	filter *template.Expression
}

func (c *compiler) imageExtractors(written map[string][]api.ImageExtractor, path *field.Path) map[string][]imageExtractor {
	if len(written) == 0 {
		return nil
	}
	compiled := map[string][]imageExtractor{}
	for kind, extractors := range written {
		for i, e := range extractors {
			at := path.Key(kind).Index(i)
			steps := strings.FieldsFunc(e.Path, func(r rune) bool { return r == '/' })
			if len(steps) == 0 {
				c.errs = append(c.errs, field.Required(at.Child("path"), ""))
			} else if e.Value != "" {
				steps = append(steps, e.Value)
			}
			compiled[kind] = append(compiled[kind], imageExtractor{e, steps, c.filter(e.JMESPath, at.Child("jmesPath"))})
		}
	}
	return compiled
}

func (e *imageExtractor) extract(s *scope, holder, node any, at []string, refs []imageRef) []imageRef {
	if len(at) == len(e.steps) {
		var err error
		if e.filter != nil && node != nil {
			node, err = e.filter.Search(node, s)
		}
		if err == nil && (node == nil || node == "") {
			return refs
		}
		ref := newImageRef(cmp.Or(e.Name, "custom"), cmp.Or(tree.String(holder, e.Key), tree.Pointer(at...)), slices.Clone(at), tree.Text(node))
		ref.err = cmp.Or(err, ref.err)
		return append(refs, ref)
	}
	steps := e.steps[len(at) : len(at)+1]
	if steps[0] == "*" {
		steps = slices.Sorted(maps.Keys(tree.Map(node)))
		for i := range tree.List(node) {
			steps = append(steps, strconv.Itoa(i))
		}
	}
	for _, step := range steps {
		if child, found := tree.Child(node, step); found {
			refs = e.extract(s, node, child, append(at, step), refs)
		}
	}
	return refs
}

// imagesOf returns an object's images as the rule in hand sees them.
func (s *scope) imagesOf(object Object) (refs []imageRef) {
	kind := s.request.Kind.Kind
	if s.rule != nil && s.rule.extractors[kind] != nil {
		for _, e := range s.rule.extractors[kind] {
			refs = e.extract(s, nil, object, nil, refs)
		}
		return refs
	}
	if !tree.Shared(object, s.object) {
		return podImages(kind, object)
	}
	refs, _ = s.images.get(func() ([]imageRef, error) { return podImages(kind, object), nil })
	return refs
}

// imagesVariable is nil for an object that has no images.
func (s *scope) imagesVariable() (any, error) {
	build := func() (any, error) {
		groups := Object{}
		for _, ref := range s.imagesOf(s.object) {
			if ref.err != nil {
				return nil, fmt.Errorf("image of %s: %w", ref.name, ref.err)
			}
			if groups[ref.group] == nil {
				groups[ref.group] = Object{}
			}
			tree.Map(groups, ref.group)[ref.name] = ref.variable(ref.image)
		}
		if len(groups) == 0 {
			return nil, nil
		}
		return groups, nil
	}
	if s.rule != nil && s.rule.extractors != nil {
		return build()
	}
	return s.imageTree.get(build)
}

// variable describes an image, whose digest may have been resolved since it was written.
func (r imageRef) variable(image registry.Image) Object {
	if image.Tag == "" && r.image.Digest == "" {
		image.Tag = "latest"
	}
	fields := Object{
		"registry": image.Registry, "path": image.Path, "name": path.Base(image.Path), "jsonPointer": tree.Pointer(r.path...),
		"reference": image.Name() + ":" + image.Tag, "referenceWithTag": image.Name() + ":" + image.Tag,
	}
	if image.Tag != "" {
		fields["tag"] = image.Tag
	}
	if image.Digest != "" {
		fields["digest"], fields["reference"] = image.Digest, image.Name()+"@"+image.Digest
	}
	return fields
}
