package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	_ "github.com/attestgate/attestgate/cmd/attestgate/internal/shortrun" // for its effect on start-up
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
)

// These are cosign's exit codes. Any other failure is 1.
const (
	exitUnsigned        = 10
	exitNoSuchTag       = 11
	exitNoneMatched     = 12
	defaultImageWorkers = 64
)

// predicateTypes are cosign's short names.
var predicateTypes = map[string]string{
	"custom":           "https://cosign.sigstore.dev/attestation/v1",
	"vuln":             "https://cosign.sigstore.dev/attestation/vuln/v1",
	"slsaprovenance":   "https://slsa.dev/provenance/v0.2",
	"slsaprovenance02": "https://slsa.dev/provenance/v0.2",
	"slsaprovenance1":  "https://slsa.dev/provenance/v1",
	"spdx":             "https://spdx.dev/Document",
	"spdxjson":         "https://spdx.dev/Document",
	"cyclonedx":        "https://cyclonedx.org/bom",
	"link":             "https://in-toto.io/Link/v1",
	"openvex":          "https://openvex.dev/ns",
}

func predicateTypeOf(name string) (string, error) {
	uri := cmp.Or(predicateTypes[name], name)
	if _, err := url.ParseRequestURI(uri); err != nil {
		return "", fmt.Errorf("--type %q is neither a URI nor a name such as slsaprovenance1, spdxjson, cyclonedx or vuln", name)
	}
	return uri, nil
}

// verifyCommand is verify, or with attestations set verify-attestation.
type verifyCommand struct {
	registry registryFlags
	signer   signerFlags
	policy   imagePolicyFlags

	attestations, local, verbose  bool
	predicate, output, outputFile string
	workers                       int
	timeout                       time.Duration
}

func newVerifyCommand() *cobra.Command {
	return (&verifyCommand{}).command(&cobra.Command{
		Use:   "verify IMAGE...",
		Short: "Verify the signatures of images, as cosign verify does",
		Example: `  attestgate verify --key cosign.pub registry.example.com/app:v1
  attestgate verify --certificate-identity alice@example.com \
    --certificate-oidc-issuer https://accounts.google.com registry.example.com/app:v1
  attestgate verify --policy gate.yaml registry.example.com/app:v1`,
	})
}

func newVerifyAttestationCommand() *cobra.Command {
	c := &verifyCommand{attestations: true}
	cmd := c.command(&cobra.Command{
		Use:     "verify-attestation IMAGE...",
		Short:   "Verify and print the attestations of images, as cosign verify-attestation does",
		Example: "  attestgate verify-attestation --key cosign.pub --type slsaprovenance1 registry.example.com/app:v1",
	})
	cmd.Flags().StringVar(&c.predicate, "type", "custom", "predicate type: a `URI`, or one of cosign's names such as slsaprovenance1")
	return cmd
}

func (c *verifyCommand) command(cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.RunE = cobra.MinimumNArgs(1), c.run
	flags := cmd.Flags()
	c.registry.register(flags)
	c.signer.register(flags)
	c.policy.register(flags)
	flags.BoolVar(&c.local, "local-image", false, "each IMAGE is a folder that cosign save wrote, or an OCI layout")
	flags.StringVarP(&c.output, "output", "o", "json", "print signatures as json or text")
	flags.StringVar(&c.outputFile, "output-file", "", "print to this `file` instead of standard output")
	flags.IntVar(&c.workers, "max-workers", defaultImageWorkers, "how many images to verify at a time")
	flags.DurationVarP(&c.timeout, "timeout", "t", 3*time.Minute, "give up after this long")
	flags.BoolVarP(&c.verbose, "verbose", "d", false, "log each registry request, and the cause of an error")
	return cmd
}

// verification is what became of one image.
type verification struct {
	findings []*verify.Finding
	digest   string
	err      error
	code     int
}

func (c *verifyCommand) run(cmd *cobra.Command, names []string) error {
	if err := readCosignFlags(cmd.Flags()); err != nil {
		return err
	}
	if c.output != "json" && c.output != "text" || c.workers < 1 {
		return errors.New("--output must be json or text, and --max-workers at least 1")
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), c.timeout)
	defer cancel()
	references := slices.Clone(names)
	check, err := c.prepare(ctx, cmd, references)
	if err != nil {
		return err
	}
	if c.signer.spec.IgnoreTlog {
		fmt.Fprintln(cmd.ErrOrStderr(), "WARNING: the transparency log is not checked, so nothing shows that these signatures were made in the open.")
	}
	results := make([]verification, len(names))
	var workers errgroup.Group
	workers.SetLimit(c.workers)
	for i, reference := range references {
		workers.Go(func() error {
			results[i] = check(reference)
			return nil
		})
	}
	_ = workers.Wait()
	if c.outputFile == "" {
		return c.report(cmd.OutOrStdout(), cmd.ErrOrStderr(), names, results)
	}
	file, err := os.Create(c.outputFile)
	if err != nil {
		return err
	}
	return cmp.Or(c.report(file, cmd.ErrOrStderr(), names, results), file.Close())
}

// prepare returns the check of one reference. With --local-image it renames the references.
func (c *verifyCommand) prepare(ctx context.Context, cmd *cobra.Command, references []string) (func(string) verification, error) {
	opts, err := c.registry.options()
	if err != nil {
		return nil, err
	}
	if c.local {
		opts.Registry.Offline, opts.Registry.Layouts = true, map[string]string{}
		for i, dir := range references {
			references[i] = fmt.Sprintf("layout.invalid/%d:latest", i)
			opts.Registry.Layouts[references[i]] = dir
		}
	}
	if c.verbose {
		opts.Registry.OnRequest = func(host string, status int, took time.Duration) {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s answered %d in %v\n", host, status, took.Round(time.Millisecond))
		}
	}
	predicateType := ""
	if c.attestations {
		if predicateType, err = predicateTypeOf(c.predicate); err != nil {
			return nil, err
		}
	}
	if len(c.policy.paths) > 0 {
		if flag := c.signer.given(); flag != "" || c.local {
			return nil, fmt.Errorf("--%s cannot go with --policy, which says whom to trust for each image name", cmp.Or(flag, "local-image"))
		}
		gate, err := c.policy.load(ctx, opts, nil)
		return func(reference string) verification {
			return c.byPolicy(ctx, gate, reference, predicateType, cmd.Flags().Changed("type"))
		}, err
	}
	q, err := c.signer.query(ctx, predicateType, opts.TrustedRoot != nil)
	if err != nil {
		return nil, err
	}
	if c.local {
		q.Repository = ""
	}
	verifier, err := verify.New(opts)
	return func(reference string) verification { return c.byFlags(ctx, verifier, q, reference) }, err
}

func (c *verifyCommand) byFlags(ctx context.Context, verifier *verify.Verifier, q verify.Query, reference string) (v verification) {
	if q.Image, v.err = registry.ParseImage(reference); v.err != nil {
		return v
	}
	if q.Image, v.err = verifier.Resolve(ctx, q.Image, q.Credentials, false); v.err != nil {
		if errors.Is(v.err, registry.ErrNotFound) {
			v.code = exitNoSuchTag
		}
		return v
	}
	result, findings, err := verifier.Inspect(ctx, q)
	if v.digest, v.findings, v.err = q.Image.Digest, findings, err; err != nil || result.Verified() {
		return v
	}
	v.err = fmt.Errorf("%s: %s", result.Reason, result.Detail)
	// cosign has a code for older signatures that do not match, and none for bundles.
	if slices.ContainsFunc(findings, func(f *verify.Finding) bool { return f.Format != verify.Bundle }) {
		v.code = exitNoneMatched
	} else if !slices.ContainsFunc(findings, func(f *verify.Finding) bool { return f.Mismatch > verify.OtherType }) {
		v.code = exitUnsigned
	}
	return v
}

// byPolicy gives the gate's verdict, with the evidence that verified on the way to it.
func (c *verifyCommand) byPolicy(ctx context.Context, gate *imageGate, reference, predicateType string, onlyThatType bool) (v verification) {
	verdicts, queries, err := gate.judgeImage(ctx, reference)
	if err == nil && len(verdicts) == 0 {
		err = errNotSelected
	}
	for _, verdict := range verdicts {
		v.digest, err = verdict.Digest, errors.Join(err, verdict.err())
	}
	if err != nil {
		return verification{err: err}
	}
	for _, q := range queries {
		if q.Image.Digest != v.digest || c.attestations != (q.PredicateType != "") || onlyThatType && q.PredicateType != predicateType {
			continue
		}
		// The verdict stands. An attestor that was not needed for it may well fail.
		_, findings, _ := gate.engine.Verifier.Inspect(ctx, q)
		for _, f := range findings {
			if f.Verified() && !slices.ContainsFunc(v.findings, func(seen *verify.Finding) bool { return seen.Digest == f.Digest && seen.Signer == f.Signer }) {
				v.findings = append(v.findings, f)
			}
		}
	}
	if c.attestations && len(v.findings) == 0 {
		v.err = errors.New("the policy admits the image, but asks for no such attestation")
	}
	return v
}
