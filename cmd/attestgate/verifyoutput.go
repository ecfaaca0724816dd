package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/attestgate/attestgate/verify"
)

// report prints evidence up to the first failure, as cosign does, and then every failure.
func (c *verifyCommand) report(out, log io.Writer, names []string, results []verification) error {
	code := 0
	for i, v := range results {
		if v.err != nil {
			code = cmp.Or(code, v.code, 1)
			for line := range strings.SplitSeq(v.err.Error(), "\n") {
				fmt.Fprintln(log, "Error:", printable(names[i]+": "+line))
			}
			if cause := errors.Unwrap(v.err); c.verbose && cause != nil {
				fmt.Fprint(log, indented("  ", cause.Error()))
			}
		} else if code == 0 {
			if err := c.print(out, log, names[i], v); err != nil {
				return err
			}
		}
	}
	if code == 0 {
		return nil
	}
	if !c.local {
		fmt.Fprintln(log, "attestgate explain, with the same flags, shows what an image carries and what did not match.")
	}
	if c.attestations {
		code = 1
	}
	return &exitError{code: code}
}

// print writes the verified evidence of one image in the form of the cosign that wrote it.
func (c *verifyCommand) print(out, log io.Writer, image string, v verification) (err error) {
	if reference, err := name.ParseReference(image); err == nil && !c.local {
		image = reference.Name()
	}
	fmt.Fprintf(log, "\nVerification for %s --\n", printable(image))
	// Readers take a line for each document, so what was signed is put on one.
	signed, claims := json.NewEncoder(out), []any{}
	signed.SetEscapeHTML(false)
	for _, f := range v.findings {
		if !f.Verified() {
			continue
		}
		fmt.Fprintf(log, "  - %s by %s\n", f.Format, printable(f.Signer))
		switch {
		case c.attestations:
			err = cmp.Or(err, signed.Encode(json.RawMessage(f.Envelope)))
		case c.output == "json":
			claims = append(claims, f.Claim(image, v.digest))
		case f.Format == verify.Bundle:
			err = cmp.Or(err, json.NewEncoder(out).Encode(f.Claim(image, v.digest)))
		default:
			err = cmp.Or(err, signed.Encode(json.RawMessage(f.Payload)))
		}
	}
	if c.attestations || c.output == "text" {
		return err
	}
	fmt.Fprintln(out)
	return json.NewEncoder(out).Encode(claims)
}
