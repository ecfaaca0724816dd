package offline

import (
	"cmp"
	"context"
	"strings"

	"github.com/attestgate/attestgate/policy/internal/parallel"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// File is a file as it was read.
type File struct {
	// Name is how its Path is shown.
	Path, Name string
	Data       []byte
	Documents  []*Document
	// Err is why it could not be read or parsed.
	Err error
	// inFolder marks a file that nobody named, which may be no manifest at all.
	inFolder bool
}

// ReadFiles reads files, http and https URLs, and - for standard input. A folder gives
// the manifests at any depth in it, sorted and without hidden files and folders.
func ReadFiles(ctx context.Context, paths ...string) ([]*File, error) {
	var files []*File
	for _, path := range paths {
		found, err := Walk(path, IsManifest, func(name string) bool { return strings.HasPrefix(name, ".") })
		if err != nil {
			return nil, err
		}
		for _, each := range found {
			files = append(files, &File{Path: each, inFolder: each != path})
		}
	}
	return parallel.Map(files, func(f *File) (*File, error) {
		if f.Name, f.Data, f.Err = ReadFile(ctx, f.Path); f.Err == nil {
			f.Documents, f.Err = Parse(f.Name, f.Data)
		}
		return f, ctx.Err()
	})
}

// Read returns the documents of [ReadFiles], in order.
func Read(ctx context.Context, paths ...string) (documents []*Document, err error) {
	files, err := ReadFiles(ctx, paths...)
	for _, f := range files {
		documents, err = append(documents, f.Documents...), cmp.Or(err, f.Err)
	}
	return documents, err
}

// ReadObjects is [Read] for Kubernetes objects. In a folder it passes over what is no manifest.
func ReadObjects(ctx context.Context, paths ...string) (objects []*Document, err error) {
	files, err := ReadFiles(ctx, paths...)
	for _, f := range files {
		found, err := f.Objects(f.inFolder)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, err
}

// Objects returns the file's Kubernetes objects, which must have an apiVersion and
// a kind. If it may be mixed, a document such as Chart.yaml is passed over.
func (f *File) Objects(mixed bool) (objects []*Document, err error) {
	for _, d := range f.Documents {
		if mixed && d.Object["metadata"] == nil && d.Object["spec"] == nil && (d.Object["kind"] == nil || d.checkSpelling("metadata") == nil) {
			continue
		} else if err := d.checkObject(); err != nil {
			return nil, err
		}
		objects = append(objects, d)
	}
	return objects, f.Err
}

// checkSpelling refuses a key that is near a field which the document lacks.
func (d *Document) checkSpelling(field string) error {
	if _, present := d.Object[field]; present {
		return nil
	}
	for key := range d.Object {
		if suggestion := Suggest(key, field); suggestion != "" {
			return d.Errorf([]string{key}, "unknown field %q%s", key, suggestion)
		}
	}
	return nil
}

func (d *Document) checkObject() error {
	for _, field := range []string{"apiVersion", "kind"} {
		if tree.String(d.Object, field) == "" {
			return cmp.Or(d.checkSpelling(field), d.Errorf(nil, "the object has no %s", field))
		}
	}
	// Without its namespace and labels, an object would escape the rules that select by them.
	if err := d.checkSpelling("metadata"); err != nil {
		return err
	}
	if kind := tree.String(d.Object, "kind"); strings.Trim(strings.ToLower(kind), "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return d.Errorf([]string{"kind"}, "%+q is no kind: it may hold only letters, digits and hyphens", kind)
	}
	// A name such as 123 or no is not text, and would match no rule that names it.
	for _, path := range [][]string{{"metadata", "name"}, {"metadata", "namespace"}} {
		if value := tree.Get(d.Object, path...); value != nil && value != "" && tree.String(value) == "" {
			return d.Errorf(path, "%s must be text, found %s; put quotes around it", fieldName(path), describeValue(value))
		}
	}
	return nil
}
