package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing/fstest"
)

const checksumsName = "checksums.txt"

// files returns a binary under a name, and the licence, which is read from the working directory.
func (b binary) files(name string) (fstest.MapFS, error) {
	program, err := os.ReadFile(b.path)
	license, licenseErr := os.ReadFile("LICENSE")
	return fstest.MapFS{
		name:      {Data: program, Mode: 0o755, ModTime: b.time()},
		"LICENSE": {Data: license, Mode: 0o644, ModTime: b.time()},
	}, errors.Join(err, licenseErr)
}

func writeArchives(dir, version string, binaries []binary) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, b := range binaries {
		program, extension, pack := "attestgate", "tar.gz", writeTarGzip
		if b.settings["GOOS"] == "windows" {
			program, extension, pack = "attestgate.exe", "zip", writeZip
		}
		files, err := b.files(program)
		if err != nil {
			return err
		}
		var archive bytes.Buffer
		if err := pack(&archive, files); err != nil {
			return err
		}
		name := fmt.Sprintf("attestgate_%s_%s_%s.%s", version, b.settings["GOOS"], b.settings["GOARCH"], extension)
		if err := os.WriteFile(filepath.Join(dir, name), archive.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return writeChecksums(dir)
}

func writeTarGzip(w io.Writer, files fs.FS) error {
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	return errors.Join(archive.AddFS(files), archive.Close(), compressed.Close())
}

func writeZip(w io.Writer, files fs.FS) error {
	archive := zip.NewWriter(w)
	return errors.Join(archive.AddFS(files), archive.Close())
}

// writeChecksums lists the files in a folder as sha256sum does.
func writeChecksums(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var sums []byte
	for _, entry := range entries {
		if entry.IsDir() || entry.Name() == checksumsName {
			continue
		}
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), entry.Name())
	}
	return os.WriteFile(filepath.Join(dir, checksumsName), sums, 0o644)
}
