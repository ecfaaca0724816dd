package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natefinch/atomic"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/attestgate/attestgate/policy/offline"
)

type pinCommand struct {
	registry registryFlags
	policy   imagePolicyFlags
	check    bool
}

// manifestFile is a file and the verdicts on its objects' images.
type manifestFile struct {
	*offline.File
	objects []*manifestObject
	// pins are its new digests, and kept counts the images that had theirs.
	pins []offline.Edit
	kept int
}

type manifestObject struct {
	*offline.Document
	verdicts []ruleVerdict
	err      error
}

func newPinCommand() *cobra.Command {
	c := &pinCommand{}
	cmd := &cobra.Command{
		Use:   "pin --policy POLICY FILE...",
		Short: "Verify the images in manifests and write their digests into the files",
		Long: `Pin verifies the images that the policy's image rules select, and appends each one's digest
in place. Every other byte stays, and a file with an image that fails is left alone.
A FILE may be a folder, or - to copy standard input to standard output.`,
		Example: `  attestgate pin --policy gate.yaml deploy/
  attestgate pin --policy gate.yaml --check deploy/`,
		Args: cobra.MinimumNArgs(1),
		RunE: c.run,
	}
	c.registry.register(cmd.Flags())
	c.policy.register(cmd.Flags())
	cmd.Flags().BoolVar(&c.check, "check", false, "write nothing, and exit 1 if anything would change")
	_ = cmd.MarkFlagRequired("policy") // fails only for a flag that is not declared
	return cmd
}

func (c *pinCommand) run(cmd *cobra.Command, paths []string) error {
	ctx, log := cmd.Context(), cmd.ErrOrStderr()
	files, documents, err := readManifests(ctx, paths)
	if err != nil {
		return err
	}
	opts, err := c.registry.options()
	if err != nil {
		return err
	}
	gate, err := c.policy.load(ctx, opts, documents)
	if err != nil {
		return err
	}
	if err := strayPolicy(gate.policies.Policies(), c.policy.paths, paths, files); err != nil {
		return err
	}
	for _, warning := range misspeltKinds(gate.policies.Policies(), documents) {
		fmt.Fprintln(log, "Warning:", printable(warning))
	}
	var workers errgroup.Group
	workers.SetLimit(defaultImageWorkers)
	for _, file := range files {
		for _, object := range file.objects {
			workers.Go(func() error {
				object.verdicts, object.err = gate.judge(ctx, object.Object)
				return nil
			})
		}
	}
	if _ = workers.Wait(); ctx.Err() != nil {
		return context.Cause(ctx)
	}

	// Each write waits for the disk, so they go side by side too.
	for _, file := range files {
		workers.Go(func() error {
			if file.Err = file.choosePins(); file.Err == nil {
				file.Err = c.write(cmd.OutOrStdout(), file)
			}
			return nil
		})
	}
	_ = workers.Wait()
	if slices.Contains(paths, "-") {
		return c.report(log, log, files)
	}
	return c.report(cmd.OutOrStdout(), log, files)
}

func (c *pinCommand) report(out, log io.Writer, files []*manifestFile) error {
	pinned, kept, failed := 0, 0, 0
	verb := map[bool]string{false: "pinned", true: "to pin"}[c.check]
	for _, file := range files {
		if file.Err != nil {
			failed++
			fmt.Fprint(log, indented("Error: ", file.Err.Error()))
			continue
		}
		for _, p := range file.pins {
			fmt.Fprintf(out, "%s: %s: %s\n", printable(offline.Position(file.Name, p.Line)), verb, printable(p.After+p.Suffix))
		}
		pinned, kept = pinned+len(file.pins), kept+file.kept
	}
	fmt.Fprintf(log, "%d %s, %d already pinned, %d of %d files failed\n", pinned, verb, kept, failed, len(files))
	if pinned+kept+failed == 0 {
		fmt.Fprintln(log, "No image rule of the policy selects an image in these files.")
	}
	if failed > 0 || c.check && pinned > 0 {
		return &exitError{code: 1}
	}
	return nil
}

// readManifests returns each file once, however many paths lead to it. One that does not parse fails alone.
func readManifests(ctx context.Context, paths []string) (files []*manifestFile, documents []*offline.Document, err error) {
	if slices.ContainsFunc(paths, offline.IsURL) {
		return nil, nil, errors.New("a URL cannot be rewritten; pipe it to pin - instead")
	} else if slices.Contains(paths, "-") && slices.Contains(paths[slices.Index(paths, "-")+1:], "-") {
		return nil, nil, errors.New("only one path can be - (standard input)")
	}
	all, err := offline.ReadFiles(ctx, paths...)
	seen := map[string]bool{}
	for _, each := range all {
		// Renaming over a link would replace the link, not what it points to.
		if target, err := filepath.EvalSymlinks(each.Path); err == nil && each.Path != "-" {
			each.Path, _ = filepath.Abs(target)
		}
		if seen[each.Path] {
			continue
		}
		file := &manifestFile{File: each}
		var objects []*offline.Document
		objects, file.Err = file.Objects(true)
		for _, d := range objects {
			file.objects = append(file.objects, &manifestObject{Document: d})
		}
		seen[each.Path], files, documents = true, append(files, file), append(documents, objects...)
	}
	if len(documents) == 0 && !slices.ContainsFunc(files, func(f *manifestFile) bool { return f.Err != nil }) {
		err = cmp.Or(err, fmt.Errorf("%s: no Kubernetes object was found", offline.Shown(paths...)))
	}
	return files, documents, err
}

// choosePins turns the verdicts into edits, and returns all that failed.
func (f *manifestFile) choosePins() error {
	errs := []error{f.Err}
	for _, object := range f.objects {
		if object.err != nil {
			errs = append(errs, object.Errorf(nil, "%v", object.err))
		}
		settled := map[string]bool{}
		for _, verdict := range object.verdicts {
			field := strings.Join(verdict.Path, "/")
			switch {
			case verdict.Reason != "":
				errs = append(errs, object.Errorf(verdict.Path, "%s: %v", verdict.Image, verdict.err()))
			case settled[field] || verdict.Digest == "":
				continue
			case strings.Contains(verdict.Image, "@"):
				f.kept++
			default:
				f.pins = append(f.pins, offline.Edit{Document: object.Document, Path: verdict.Path, After: verdict.Image, Suffix: "@" + verdict.Digest})
			}
			settled[field] = true
		}
	}
	return errors.Join(errs...)
}

func (c *pinCommand) write(stdout io.Writer, file *manifestFile) error {
	data, err := file.Apply(file.pins)
	switch {
	case err != nil || c.check:
		return err
	case file.Path == "-":
		_, err = stdout.Write(data)
		return err
	case len(file.pins) == 0:
		return nil
	}
	if current, err := os.ReadFile(file.Path); err != nil || !bytes.Equal(current, file.Data) {
		return fmt.Errorf("%s: it changed while its images were verified; run pin again", file.Name)
	}
	if err := atomic.WriteFile(file.Path, bytes.NewReader(data)); err != nil {
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	return nil
}
