package offline

import (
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

const downloadTimeout = time.Minute

var errTooLarge = fmt.Errorf("the file is larger than %d MiB", maxFileBytes>>20)

// Read loads the documents at each path, in order. A path is a file, a folder
// (see [Files]), an http or https URL, or - for standard input.
func Read(ctx context.Context, paths ...string) ([]*Document, error) {
	type input struct {
		file     string
		inFolder bool
	}
	var inputs []input
	for _, path := range paths {
		files, err := Files(path)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			inputs = append(inputs, input{file, file != path})
		}
	}
	groups, err := parallel.Map(inputs, func(in input) ([]*Document, error) {
		name, data, err := ReadFile(ctx, in.file)
		if err != nil {
			return nil, err
		}
		documents, err := Parse(name, data)
		for _, document := range documents {
			document.inFolder = in.inFolder
		}
		return documents, err
	})
	return slices.Concat(groups...), err
}

// ReadObjects is [Read] for Kubernetes objects, which must have an apiVersion and
// a kind. In a folder it passes over files such as Chart.yaml that are no manifest.
func ReadObjects(ctx context.Context, paths ...string) ([]*Document, error) {
	documents, err := Read(ctx, paths...)
	documents = slices.DeleteFunc(documents, func(d *Document) bool {
		return d.inFolder && d.Object["metadata"] == nil && d.Object["spec"] == nil
	})
	for _, d := range documents {
		if err := d.checkObject(); err != nil {
			return nil, err
		}
	}
	return documents, err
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
	// A name such as 123 or no is not text, and would match no rule that names it.
	for _, path := range [][]string{{"metadata", "name"}, {"metadata", "namespace"}} {
		if value := tree.Get(d.Object, path...); value != nil && value != "" && tree.String(value) == "" {
			return d.Errorf(path, "%s must be text, found %s; put quotes around it", FieldName(path), describeValue(value))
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

// Files returns the manifests at any depth in a folder, sorted and without
// hidden files and folders. Any other path stands for itself.
func Files(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() || path == "-" {
		return []string{path}, nil
	}
	var files []string
	// The separator makes the walk enter a folder that is named through a link.
	root := path + string(filepath.Separator)
	err := filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || file == root:
			return err
		case strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && IsManifest(file):
			files = append(files, file)
		}
		return nil
	})
	return files, err
}

// ReadFile returns the bytes of a file, a URL or standard input, and the name to show for it.
func ReadFile(ctx context.Context, path string) (name string, data []byte, err error) {
	var source io.ReadCloser
	switch name = path; {
	case path == "-":
		name, source = "<stdin>", io.NopCloser(os.Stdin)
	case IsURL(path):
		name, source, err = download(ctx, path)
	default:
		if info, err := os.Stat(path); err == nil && info.Size() > maxFileBytes {
			return name, nil, fmt.Errorf("%s: %w", name, errTooLarge)
		}
		source, err = os.Open(path)
	}
	if err == nil {
		defer source.Close()
		data, err = io.ReadAll(io.LimitReader(source, maxFileBytes+1))
	}
	if len(data) > maxFileBytes {
		err = errTooLarge
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	} else if urlError, ok := errors.AsType[*url.Error](err); ok {
		err = urlError.Err
	}
	if err != nil {
		return name, nil, fmt.Errorf("%s: %w", name, err)
	}
	return name, data, nil
}

func download(ctx context.Context, address string) (name string, body io.ReadCloser, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "URL", nil, err
	}
	// A password or a signed query must not end up in a report.
	name = (&url.URL{Scheme: request.URL.Scheme, Host: request.URL.Host, Path: request.URL.Path}).String()
	client := http.Client{Timeout: downloadTimeout, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) >= 10 || next.URL.Scheme != "https" && request.URL.Scheme == "https" {
			return errors.New("redirected too often, or to plain HTTP")
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return name, nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return name, nil, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return name, response.Body, nil
}
