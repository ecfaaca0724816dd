package main

import (
	"bytes"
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

func init() { subcommands = append(subcommands, newPinCommand) }

type pinCommand struct {
	registry registryFlags
	policy   imagePolicyFlags
	check    bool
}

// manifestFile is a file, its objects, and the verdicts on each object's images.
type manifestFile struct {
	path, name string
	data       []byte
	objects    []*manifestObject
	err        error
	// written holds its new digests, and kept counts the images that had theirs.
	written []pin
	kept    int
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
			if file.written, file.kept, file.err = file.pins(); file.err == nil {
				file.err = c.write(cmd.OutOrStdout(), file, file.written)
			}
			return nil
		})
	}
	_ = workers.Wait()

	report := cmd.OutOrStdout()
	if slices.Contains(paths, "-") {
		report = log
	}
	pinned, kept, failed := 0, 0, 0
	verb := map[bool]string{false: "pinned", true: "to pin"}[c.check]
	for _, file := range files {
		if file.err != nil {
			failed++
			fmt.Fprint(log, indented("Error: ", file.err.Error()))
			continue
		}
		for _, p := range file.written {
			fmt.Fprintf(report, "%s: %s: %s@%s\n", printable(offline.Position(file.name, p.line)), verb, printable(p.image), p.digest)
		}
		pinned, kept = pinned+len(file.written), kept+file.kept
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

// readManifests reads each file once, however many paths lead to it. One that does not parse fails alone.
func readManifests(ctx context.Context, paths []string) (files []*manifestFile, documents []*offline.Document, err error) {
	seen := map[string]bool{}
	for _, path := range paths {
		if offline.IsURL(path) {
			return nil, nil, errors.New("a URL cannot be rewritten; pipe it to pin - instead")
		}
		found, err := offline.Files(path)
		if err != nil {
			return nil, nil, err
		}
		for _, each := range found {
			file := &manifestFile{path: each}
			// Renaming over a link would replace the link, not what it points to.
			if target, err := filepath.EvalSymlinks(each); err == nil && each != "-" {
				file.path, _ = filepath.Abs(target)
			}
			if seen[file.path] {
				continue
			}
			seen[file.path], files = true, append(files, file)
			var parsed []*offline.Document
			if file.name, file.data, file.err = offline.ReadFile(ctx, each); file.err == nil {
				parsed, file.err = offline.Parse(file.name, file.data)
			}
			for _, d := range parsed {
				if file.err == nil && offline.Reference(d.Object).Kind != "" {
					file.objects, documents = append(file.objects, &manifestObject{Document: d}), append(documents, d)
				}
			}
		}
	}
	if len(documents) == 0 && !slices.ContainsFunc(files, func(f *manifestFile) bool { return f.err != nil }) {
		return nil, nil, fmt.Errorf("%s: no Kubernetes object was found", strings.Join(paths, ", "))
	}
	return files, documents, nil
}

// pins returns the digests to write and the number of images that have theirs, or else all that failed.
func (f *manifestFile) pins() (pins []pin, already int, err error) {
	errs := []error{f.err}
	for _, object := range f.objects {
		if object.err != nil {
			errs = append(errs, object.Errorf(nil, "%v", object.err))
		}
		digests := map[string]string{}
		for _, verdict := range object.verdicts {
			field := offline.FieldName(verdict.Path)
			switch {
			case verdict.Reason != "":
				errs = append(errs, object.Errorf(verdict.Path, "%s: %v", verdict.Image, verdict.err()))
			case digests[field] != "" || verdict.Digest == "":
				continue
			case strings.Contains(verdict.Image, "@"):
				already++
			default:
				pins = append(pins, pin{document: object.Document, path: verdict.Path, image: verdict.Image, digest: verdict.Digest})
			}
			digests[field] = verdict.Digest
		}
	}
	return pins, already, errors.Join(errs...)
}

func (c *pinCommand) write(stdout io.Writer, file *manifestFile, pins []pin) error {
	data, err := insertDigests(file.name, file.data, pins)
	switch {
	case err != nil || c.check:
		return err
	case file.path == "-":
		_, err = stdout.Write(data)
		return err
	case len(pins) == 0:
		return nil
	}
	if current, err := os.ReadFile(file.path); err != nil || !bytes.Equal(current, file.data) {
		return fmt.Errorf("%s: it changed while its images were verified; run pin again", file.name)
	}
	if err := atomic.WriteFile(file.path, bytes.NewReader(data)); err != nil {
		return fmt.Errorf("%s: %w", file.name, err)
	}
	return nil
}
