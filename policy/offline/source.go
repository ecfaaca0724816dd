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
)

const (
	// maxFileBytes holds `kubectl get -o json` of 10,000 workloads.
	maxFileBytes    = 256 << 20
	downloadTimeout = time.Minute
)

var errTooLarge = fmt.Errorf("the file is larger than %d MiB", maxFileBytes>>20)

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
