package verify

import (
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sigstore/sigstore/pkg/cryptoutils"
)

// FulcioOID starts the OID of each of Fulcio's certificate extensions.
const FulcioOID = "1.3.6.1.4.1.57264.1."

// lastBareExtension is the last of those that hold bare text instead of DER.
const lastBareExtension = 6

// fulcioExtensions holds the names of the extensions by the last number of their OID.
var fulcioExtensions = []string{
	1: "oidcIssuer", "githubWorkflowTrigger", "githubWorkflowSha", "githubWorkflowName", "githubWorkflowRepository", "githubWorkflowRef",
	8: "issuer", "buildSignerURI", "buildSignerDigest", "runnerEnvironment", "sourceRepositoryURI", "sourceRepositoryDigest",
	"sourceRepositoryRef", "sourceRepositoryIdentifier", "sourceRepositoryOwnerURI", "sourceRepositoryOwnerIdentifier",
	"buildConfigURI", "buildConfigDigest", "buildTrigger", "runInvocationURI", "sourceRepositoryVisibilityAtSigning", "deploymentEnvironment",
}

// identity is a compiled [Keyless].
type identity struct {
	subject, issuer patterns
	extensions      map[string]patterns // by OID
}

// patterns must all match.
type patterns []*regexp.Regexp

func (p patterns) match(s string) bool {
	return s != "" && !slices.ContainsFunc(p, func(re *regexp.Regexp) bool { return !re.MatchString(s) })
}

func newIdentity(spec *Keyless) (id *identity, err error) {
	add := func(to patterns, field, glob, expression string) patterns {
		if glob = regexp.QuoteMeta(glob); !spec.Literal {
			glob = strings.NewReplacer(`\\`, `\\`, `\*`, `.*`, `\?`, `.`).Replace(glob)
		}
		if glob != "" {
			glob = `(?s)^` + glob + `$`
		}
		for _, source := range []string{glob, expression} {
			if re, invalid := regexp.Compile(source); invalid != nil {
				err = fmt.Errorf("%s: %w", field, invalid)
			} else if source != "" {
				to = append(to, re)
			}
		}
		return to
	}
	id = &identity{
		subject:    add(nil, "subject", spec.Subject, spec.SubjectRegExp),
		issuer:     add(nil, "issuer", spec.Issuer, spec.IssuerRegExp),
		extensions: map[string]patterns{},
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Extensions)) {
		oid := name
		if n := slices.IndexFunc(fulcioExtensions, func(known string) bool { return strings.EqualFold(known, name) }); n > 0 {
			oid = FulcioOID + strconv.Itoa(n)
		} else if _, err := x509.ParseOID(name); err != nil {
			return nil, fmt.Errorf("certificate extension %q is neither an OID nor a name such as githubWorkflowRepository", name)
		}
		if spec.Extensions[name] == "" {
			return nil, fmt.Errorf("certificate extension %s has no value", name)
		}
		id.extensions[oid] = add(id.extensions[oid], name, spec.Extensions[name], "")
	}
	return id, err
}

func (id *identity) isEmpty() bool { return len(id.subject)+len(id.issuer)+len(id.extensions) == 0 }

func (id *identity) check(cert *x509.Certificate) Mismatch {
	if len(id.subject) > 0 && !slices.ContainsFunc(cryptoutils.GetSubjectAlternateNames(cert), id.subject.match) {
		return OtherSubject
	}
	if len(id.issuer) > 0 && !id.issuer.match(issuerOf(cert)) {
		return OtherIssuer
	}
	for oid, wanted := range id.extensions {
		if !wanted.match(extensionOf(cert, oid)) {
			return OtherExtension
		}
	}
	return NoMismatch
}

// extensionOf returns the text of a certificate extension, or "".
func extensionOf(cert *x509.Certificate, oid string) string {
	n, err := strconv.Atoi(strings.TrimPrefix(oid, FulcioOID))
	bare := err == nil && n <= lastBareExtension
	for _, extension := range cert.Extensions {
		if extension.Id.String() != oid {
			continue
		}
		var text string
		if rest, err := asn1.Unmarshal(extension.Value, &text); bare || err != nil || len(rest) > 0 {
			return string(extension.Value)
		}
		return text
	}
	return ""
}

func issuerOf(cert *x509.Certificate) string {
	if issuer := extensionOf(cert, FulcioOID+"8"); issuer != "" {
		return issuer
	}
	return extensionOf(cert, FulcioOID+"1")
}

func subjectOf(cert *x509.Certificate) string {
	return strings.Join(cryptoutils.GetSubjectAlternateNames(cert), ", ")
}
