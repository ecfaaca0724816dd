package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/attestgate/attestgate/policy/internal/parallel"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

const (
	// maxFileBytes holds `kubectl get -o json` of 10,000 workloads.
	maxFileBytes    = 256 << 20
	downloadTimeout = time.Minute
)

var errTooLarge = fmt.Errorf("the file is larger than %d MiB", maxFileBytes>>20)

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
		if mixed && d.Object["metadata"] == nil && d.Object["spec"] == nil {
			continue
		} else if err := d.checkObject(); err != nil {
			return nil, err
		}
		objects = append(objects, d)
	}
	return objects, f.Err
}

func (d *Document) checkObject() error {
	for _, field := range []string{"apiVersion", "kind"} {
		if tree.String(d.Object, field) != "" {
			continue
		}
		for key := range d.Object {
			if key != field && Suggest(key, field) != "" {
				return d.Errorf([]string{key}, "unknown field %q%s", key, Suggest(key, field))
			}
		}
		return d.Errorf(nil, "the object has no %s", field)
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

// IsURL reports whether a path is read over the network.
func IsURL(path string) bool {
	return strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "http://")
}

// IsManifest reports whether a file's name ends in .yaml, .yml or .json.
func IsManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// Shown names paths in a message or a report, which must not get a URL's password or signed query.
func Shown(paths ...string) string {
	names := slices.Clone(paths)
	for i, path := range paths {
		if path == "-" {
			names[i] = "<stdin>"
		} else if IsURL(path) {
			names[i] = "URL"
			if address, err := url.Parse(path); err == nil {
				names[i] = (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
			}
		}
	}
	return strings.Join(names, ", ")
}

// Walk returns the files with a wanted name at any depth in a folder, in order,
// and leaves out the files and folders to skip. Any other path stands for itself.
func Walk(path string, wanted, skip func(name string) bool) (files []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() || path == "-" {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		switch name := entry.Name(); {
		case skip(name):
		case entry.IsDir():
			below, belowErr := Walk(filepath.Join(path, name)+string(filepath.Separator), wanted, skip)
			files, err = append(files, below...), cmp.Or(err, belowErr)
		case wanted(name):
			files = append(files, filepath.Join(path, name))
		}
	}
	return files, err
}

// ReadFile returns the bytes of a file, a URL or standard input, and the name to show for it.
func ReadFile(ctx context.Context, path string) (name string, data []byte, err error) {
	if data, err = readAll(ctx, path); len(data) > maxFileBytes {
		err = errTooLarge
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	} else if urlError, ok := errors.AsType[*url.Error](err); ok {
		err = urlError.Err
	}
	if name = Shown(path); err != nil {
		return name, nil, fmt.Errorf("%s: %w", name, err)
	}
	return name, data, nil
}

func readAll(ctx context.Context, path string) (data []byte, err error) {
	source := io.NopCloser(os.Stdin)
	switch info, statErr := os.Stat(path); {
	case path == "-":
	case IsURL(path):
		source, err = download(ctx, path)
	case statErr != nil || !info.Mode().IsRegular():
		source, err = os.Open(path)
	case info.Size() > maxFileBytes:
		return nil, errTooLarge
	default:
		return os.ReadFile(path) // it allocates once
	}
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return io.ReadAll(io.LimitReader(source, maxFileBytes+1))
}

func download(ctx context.Context, address string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{Timeout: downloadTimeout, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) >= 10 || next.URL.Scheme != "https" && via[len(via)-1].URL.Scheme == "https" {
			return errors.New("redirected too often, or to plain HTTP")
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return response.Body, nil
}
