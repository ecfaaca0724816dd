package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/sigstore/cosign/v2/pkg/cosign"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature/payload"

	"github.com/attestgate/attestgate/verify"
)

// print writes the verified evidence of one image in the form of the cosign that wrote it.
func (c *verifyCommand) print(out, log io.Writer, image string, v verification) error {
	if reference, err := name.ParseReference(image); err == nil && !c.local {
		image = reference.Name()
	}
	fmt.Fprintf(log, "\nVerification for %s --\n", printable(image))
	claims := []payload.SimpleContainerImage{}
	for _, f := range v.findings {
		if !f.Verified() {
			continue
		}
		fmt.Fprintf(log, "  - %s by %s\n", f.Format, printable(f.Signer))
		text := f.Payload
		if c.attestations {
			text = f.Envelope
		} else if f.Format == verify.Bundle {
			text = bundleClaim(f, image, v.digest)
		}
		if c.attestations || c.output == "text" {
			if err := printJSONLine(out, text); err != nil {
				return err
			}
			continue
		}
		var claim payload.SimpleContainerImage
		if err := json.Unmarshal(text, &claim); err != nil {
			return err
		}
		if f.Format != verify.Bundle {
			claim.Optional = withProofs(f)
		}
		claims = append(claims, claim)
	}
	if c.attestations || c.output == "text" {
		return nil
	}
	fmt.Fprintln(out)
	return json.NewEncoder(out).Encode(claims)
}

// printJSONLine puts a document on one line, since readers take a line for each.
func printJSONLine(out io.Writer, text []byte) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(json.RawMessage(text))
}

// bundleClaim restates a bundle as a claim of the older format, as cosign 3 does.
func bundleClaim(f *verify.Finding, image, digest string) []byte {
	claim := payload.SimpleContainerImage{Optional: map[string]any{}, Critical: payload.Critical{
		Identity: payload.Identity{DockerReference: image},
		Image:    payload.Image{DockerManifestDigest: digest},
		Type:     cmp.Or(f.PredicateType, verify.SignaturePredicateType),
	}}
	maps.Copy(claim.Optional, f.Annotations)
	text, _ := json.Marshal(claim)
	return text
}

// withProofs returns a signature's annotations with what cosign adds to them.
func withProofs(f *verify.Finding) map[string]any {
	optional := map[string]any{}
	maps.Copy(optional, f.Annotations)
	if f.Certificate != nil {
		optional["Subject"] = append(cryptoutils.GetSubjectAlternateNames(f.Certificate), "")[0]
		for oid, short := range cosign.CertExtensionMap {
			if value := verify.Extension(f.Certificate, oid); value != "" {
				if oid == cosign.CertExtensionOIDCIssuer {
					short = "Issuer"
				}
				optional[oid], optional[short] = value, value
			}
		}
	}
	for field, proof := range map[string][]byte{"Bundle": f.LogEntry, "RFC3161Timestamp": f.Timestamp} {
		if json.Valid(proof) {
			optional[field] = json.RawMessage(proof)
		}
	}
	if len(optional) == 0 {
		return f.Annotations // null and {} stay as they were signed
	}
	return optional
}
