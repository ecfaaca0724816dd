package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/policy/offline"
)

// checkOut replaces each path that is a repository by a clone of it, which remove deletes.
func (f *offlineFlags) checkOut(ctx context.Context, paths []string, isRepository func(string) bool) (local []string, remove func(), err error) {
	if !slices.ContainsFunc(paths, isRepository) {
		return paths, func() {}, nil
	}
	root, err := os.MkdirTemp("", "attestgate-")
	for i, path := range paths {
		if err == nil && isRepository(path) {
			path, err = clone(ctx, path, f.gitBranch, filepath.Join(root, strconv.Itoa(i)))
		}
		local = append(local, path)
	}
	return local, func() { os.RemoveAll(root) }, err
}

// clone returns the folder for https://HOST/OWNER/REPOSITORY[/FOLDER].
// Without a branch, the first step after the repository is one.
func clone(ctx context.Context, address, branch, into string) (string, error) {
	repository, err := url.Parse(address)
	if err != nil || !strings.Contains(strings.Trim(repository.Path, "/"), "/") {
		return "", errors.New("a repository's URL must be https://HOST/OWNER/REPOSITORY[/FOLDER]")
	}
	steps := strings.Split(strings.Trim(repository.Path, "/"), "/")
	repository.Path, steps = "/"+steps[0]+"/"+steps[1], steps[2:]
	if branch == "" && len(steps) > 0 {
		branch, steps = steps[0], steps[1:]
	}
	below := filepath.Join(append([]string{"."}, steps...)...)
	if !filepath.IsLocal(below) {
		return "", fmt.Errorf("%s is outside the repository", below)
	}
	arguments := []string{"-c", "core.symlinks=false", "clone", "--quiet", "--depth=1"}
	if branch != "" {
		arguments = append(arguments, "--branch="+branch)
	}
	if output, err := exec.CommandContext(ctx, "git", append(arguments, "--", repository.String(), into)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("git clone %s: %w: %s", offline.Shown(repository.String()), err, strings.TrimSpace(string(output)))
	}
	return filepath.Join(into, below), nil
}
