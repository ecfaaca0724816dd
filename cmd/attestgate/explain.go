package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
)

type explainCommand struct {
	registry          registryFlags
	signer            signerFlags
	policy            imagePolicyFlags
	output, predicate string
}

// explanation is also the JSON that explain prints.
type explanation struct {
	Image  string `json:"image"`
	Digest string `json:"digest"`
	// Verdict is "admitted", "refused", "not selected", or "" if nothing was asked.
	Verdict  string       `json:"verdict,omitempty"`
	Evidence []*described `json:"evidence"`
	Wanted   []demand     `json:"wanted,omitempty"`
	Failures []string     `json:"failures,omitempty"`
	Next     []string     `json:"next,omitempty"`
}

// described is one piece of evidence. Unless Verified, all but its format is a claim.
type described struct {
	Kind          string         `json:"kind"`
	Format        verify.Format  `json:"format"`
	Layer         string         `json:"layer"`
	Verified      bool           `json:"verified"`
	PredicateType string         `json:"predicateType,omitempty"`
	Signer        string         `json:"signer,omitempty"`
	SignedAt      time.Time      `json:"signedAt,omitzero"`
	Annotations   map[string]any `json:"annotations,omitempty"`
	Problem       string         `json:"problem,omitempty"`

	id string
}

// demand is one query, and the first thing that each piece of evidence did not match.
type demand struct {
	Kind          string     `json:"kind"`
	PredicateType string     `json:"predicateType,omitempty"`
	Digest        string     `json:"digest"`
	Authority     string     `json:"authority"`
	Met           bool       `json:"met"`
	Reason        string     `json:"reason,omitempty"`
	Mismatches    []mismatch `json:"mismatches,omitempty"`
}

type mismatch struct {
	// Evidence counts from 1.
	Evidence int    `json:"evidence"`
	Problem  string `json:"problem"`
}

func newExplainCommand() *cobra.Command {
	c := &explainCommand{}
	cmd := &cobra.Command{
		Use:   "explain IMAGE",
		Short: "Show an image's signatures and attestations, and why a policy refuses it",
		Example: `  attestgate explain registry.example.com/app:v1
  attestgate explain registry.example.com/app:v1 --policy gate.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: c.run,
	}
	c.registry.register(cmd.Flags())
	c.signer.register(cmd.Flags())
	c.policy.register(cmd.Flags())
	cmd.Flags().StringVar(&c.predicate, "type", "", "with a key or an identity, ask for an attestation of this predicate `type`")
	cmd.Flags().StringVarP(&c.output, "output", "o", "text", "print a tree as text, or json")
	return cmd
}

func (c *explainCommand) run(cmd *cobra.Command, args []string) error {
	if err := readCosignFlags(cmd.Flags()); err != nil {
		return err
	}
	if c.output != "text" && c.output != "json" {
		return fmt.Errorf("--output %q is neither text nor json", c.output)
	}
	e := &explanation{Image: args[0], Evidence: []*described{}}
	if err := c.explain(cmd.Context(), e); err != nil {
		return errors.New(printable(err.Error()))
	}
	if c.output == "json" {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(e); err != nil {
			return err
		}
	} else {
		e.tree().write(cmd.OutOrStdout(), "")
	}
	if len(e.Failures) > 0 {
		return &exitError{code: 1}
	}
	return nil
}

func (c *explainCommand) explain(ctx context.Context, e *explanation) error {
	image, err := registry.ParseImage(e.Image)
	if err != nil {
		return err
	}
	verifier, queries, err := c.ask(ctx, e)
	if err != nil {
		return err
	}
	stores := []verify.Query{{Repository: os.Getenv("COSIGN_REPOSITORY")}}
	if len(queries) > 0 {
		stores, image.Digest = queries, cmp.Or(image.Digest, e.Digest)
	}
	if image, err = verifier.Resolve(ctx, image, stores[0].Credentials, false); err != nil {
		return err
	}
	e.Digest = image.Digest
	listed := map[string]bool{}
	for _, store := range stores {
		if store.Image = image; !listed[store.Repository] {
			listed[store.Repository] = true
			findings, err := verifier.List(ctx, store)
			for _, f := range findings {
				e.describe(f)
			}
			if err != nil && len(queries) == 0 {
				e.Failures = append(e.Failures, "could not read everything: "+err.Error())
			}
		}
	}
	for _, q := range queries {
		byFlags := q.Image.Digest == ""
		if byFlags {
			q.Image = image
		}
		if wanted := e.compare(ctx, verifier, q); byFlags {
			if e.Verdict = "admitted"; !wanted.Met {
				e.Failures = append(e.Failures, wanted.Reason)
			}
		}
	}
	if len(e.Failures) == 0 {
		e.Next = nil
	} else if e.Verdict != "" {
		e.Verdict = "refused"
	}
	if e.Verdict == "" {
		e.Next = []string{"Nothing above is verified. Add --policy, --key or --certificate-identity to check it."}
	}
	return nil
}

// ask returns the queries of the policy, whose verdict it records, or else that of the flags, if any.
func (c *explainCommand) ask(ctx context.Context, e *explanation) (*verify.Verifier, []verify.Query, error) {
	opts, err := c.registry.options()
	if err != nil {
		return nil, nil, err
	}
	flag := c.signer.given()
	if len(c.policy.paths) == 0 {
		verifier, err := verify.New(opts)
		if err != nil || flag == "" {
			return verifier, nil, err
		}
		predicateType, err := predicateTypeOf(c.predicate)
		if err != nil && c.predicate != "" {
			return nil, nil, err
		}
		q, err := c.signer.query(ctx, predicateType, opts.TrustedRoot != nil)
		return verifier, []verify.Query{q}, err
	}
	if flag != "" {
		return nil, nil, fmt.Errorf("--%s cannot go with --policy, which says whom to trust", flag)
	}
	gate, err := c.policy.load(ctx, opts, nil)
	if err != nil {
		return nil, nil, err
	}
	verdicts, queries, err := gate.judgeImage(ctx, e.Image)
	if e.Verdict = "admitted"; err != nil {
		e.Failures = append(e.Failures, err.Error())
	} else if len(verdicts) == 0 {
		e.Verdict = "not selected"
	}
	for _, verdict := range verdicts {
		e.Digest = cmp.Or(e.Digest, verdict.Digest)
		if err := verdict.err(); err != nil {
			e.Failures = append(e.Failures, err.Error())
		}
		if verdict.Reason == policy.ConditionFailed {
			e.advise("Read the predicate with attestgate verify-attestation, then fix the build or attest to the image again.")
		}
	}
	return gate.engine.Verifier, queries, nil
}

// describe adds a finding to the evidence unless it is there, and returns its place.
func (e *explanation) describe(f *verify.Finding) int {
	at := slices.IndexFunc(e.Evidence, func(d *described) bool { return d.id == f.ID })
	if at < 0 {
		at = len(e.Evidence)
		d := &described{Kind: kindOf(f.PredicateType), Format: f.Format, Layer: f.Digest, PredicateType: f.PredicateType, SignedAt: f.SignedAt.UTC(), Annotations: f.Annotations, id: f.ID}
		if f.Certificate != nil {
			d.Signer = fmt.Sprintf("%s (%s)", f.Subject, f.Issuer)
		}
		if f.Err != nil {
			d.Problem = "could not be read: " + f.Err.Error()
		} else if f.Mismatch == verify.Unreadable || f.Mismatch == verify.OtherImage {
			d.Problem = f.Mismatch.String()
		}
		e.Evidence = append(e.Evidence, d)
	}
	if d := e.Evidence[at]; f.Verified() {
		d.Verified, d.Signer, d.SignedAt = true, f.Signer, f.SignedAt
	}
	return at
}

func kindOf(predicateType string) string {
	if predicateType == "" {
		return "signature"
	}
	return "attestation"
}

// compare adds one query to what was wanted.
func (e *explanation) compare(ctx context.Context, verifier *verify.Verifier, q verify.Query) demand {
	wanted := demand{Kind: kindOf(q.PredicateType), PredicateType: q.PredicateType, Digest: q.Image.Digest, Authority: q.Authority.String()}
	result, findings, err := verifier.Inspect(ctx, q)
	closest := verify.NoMismatch
	for _, f := range findings {
		if at := e.describe(f); f.Mismatch > verify.OtherType {
			wanted.Mismatches = append(wanted.Mismatches, mismatch{at + 1, f.Mismatch.String()})
		}
		closest = max(closest, f.Mismatch)
	}
	switch {
	case err != nil:
		wanted.Reason = fmt.Sprintf("%s: %v", policy.CouldNotCheck, err)
		e.advise("Check the network and the credentials, and try again.")
	case result.Verified():
		wanted.Met, wanted.Mismatches = true, nil
	default:
		wanted.Reason = fmt.Sprintf("%s: %s", result.Reason, result.Detail)
		e.advise(adviceFor(closest, q))
	}
	e.Wanted = append(e.Wanted, wanted)
	return wanted
}

func (e *explanation) advise(step string) {
	if !slices.Contains(e.Next, step) {
		e.Next = append(e.Next, step)
	}
}

func adviceFor(closest verify.Mismatch, q verify.Query) string {
	command := "cosign sign "
	if q.PredicateType != "" {
		command = "cosign attest --type " + q.PredicateType + " --predicate FILE "
	}
	command += q.Image.Name() + "@" + q.Image.Digest
	switch {
	case closest <= verify.OtherImage:
		return "As the trusted signer, run: " + command
	case closest <= verify.BadSignature:
		return "If that signer is right, add it to whom you trust. Otherwise, as the trusted signer, run: " + command
	case closest == verify.NoLogEntry:
		return "Sign with a transparency log, or do without one: rekor.ignoreTlog in a policy, --insecure-ignore-tlog here."
	case closest == verify.UnsupportedLogEntry:
		return "Sign again with cosign 3.1 or later."
	case closest == verify.NoSCT:
		return "If your own CA uses no certificate log, say so: ctlog.ignoreSCT in a policy, --insecure-ignore-sct here."
	case closest == verify.OtherAnnotations:
		return "Sign again with the annotations: cosign sign -a KEY=VALUE"
	}
	return "For a private Sigstore, give its trust root with --trusted-root. Otherwise sign again, with a log entry or a timestamp."
}
