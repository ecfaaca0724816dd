package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/attestgate/attestgate/verify"
)

// signerFlags are cosign's flags that say whom to trust.
type signerFlags struct {
	flags    *pflag.FlagSet
	spec     verify.AuthoritySpec
	identity verify.Keyless
	workflow map[string]*string

	key, certificate, chain, roots, intermediates, tsaChain string
	annotations                                             []string
	offline, oci11                                          bool
}

// unsupportedFlags are cosign's flags that are refused by name, with the reason.
var unsupportedFlags = map[string]string{
	"sk":                    "hardware tokens are not supported; give the token's public key with --key",
	"slot":                  "hardware tokens are not supported; give the token's public key with --key",
	"attachment":            "attachments are not supported; use verify-attestation for an SBOM",
	"attachment-tag-prefix": "prefixed tags are not supported",
	"signature":             "detached signatures are not supported; attach it to the image",
	"payload":               "detached signatures are not supported; attach it to the image",
	"sct":                   "detached SCTs are not supported; the certificate must embed one",
	"check-claims":          "a signature must always be for the image's own digest",
}

func (f *signerFlags) register(all *pflag.FlagSet) {
	flags := pflag.NewFlagSet("signer", pflag.ContinueOnError)
	flags.StringVar(&f.key, "key", "", "public key: a `file`, a URL, env://NAME, k8s://NAMESPACE/SECRET or a KMS URI")
	flags.StringVar(&f.spec.SignatureAlgorithm, "signature-digest-algorithm", "sha256", "`hash` used with the key: sha224, sha256, sha384 or sha512")
	flags.StringArrayVarP(&f.annotations, "annotations", "a", nil, "`KEY=VALUE` that the signature must carry")
	flags.StringVar(&f.identity.Subject, "certificate-identity", "", "the signer's email address or `URI`")
	flags.StringVar(&f.identity.SubjectRegExp, "certificate-identity-regexp", "", "regular `expression` for the signer; anchor it with ^ and $")
	flags.StringVar(&f.identity.Issuer, "certificate-oidc-issuer", "", "`URL` of the signer's OIDC issuer")
	flags.StringVar(&f.identity.IssuerRegExp, "certificate-oidc-issuer-regexp", "", "regular `expression` for the issuer")
	f.workflow = map[string]*string{}
	for _, claim := range []string{"name", "ref", "repository", "sha", "trigger"} {
		f.workflow["githubWorkflow"+strings.ToUpper(claim[:1])+claim[1:]] = flags.String("certificate-github-workflow-"+claim, "", "the GitHub workflow's "+claim)
	}
	flags.StringVar(&f.certificate, "certificate", "", "PEM `file` of the signer's certificate")
	flags.StringVar(&f.chain, "certificate-chain", "", "PEM `file` of the CAs above the signer, root last")
	flags.StringVar(&f.roots, "ca-roots", "", "PEM `file` of the root CAs to trust")
	flags.StringVar(&f.intermediates, "ca-intermediates", "", "PEM `file` of intermediate CAs under --ca-roots")
	flags.StringVar(&f.tsaChain, "timestamp-certificate-chain", "", "PEM `file` of the timestamp authority; a timestamp is then required")
	flags.BoolVar(&f.spec.RequireTimestamp, "use-signed-timestamps", false, "require an RFC 3161 timestamp")
	flags.BoolVar(&f.spec.IgnoreTlog, "insecure-ignore-tlog", false, "require no transparency log entry")
	flags.BoolVar(&f.spec.IgnoreTlog, "private-infrastructure", false, "the same as --insecure-ignore-tlog")
	flags.BoolVar(&f.spec.IgnoreSCT, "insecure-ignore-sct", false, "require no proof that the certificate was logged")
	flags.StringVar(&f.spec.RekorURL, "rekor-url", "https://rekor.sigstore.dev", "`URL` of the log to search for a signature that carries no entry")
	flags.BoolVar(&f.offline, "offline", false, "never search the log")
	flags.BoolVar(&f.oci11, "experimental-oci11", false, "also read signatures of the older format that are stored as referrers")
	f.flags = flags
	all.AddFlagSet(flags)

	all.Bool("new-bundle-format", true, "ignored: every format is read")
	all.Bool("check-claims", true, "")
	all.Bool("sk", false, "")
	for name := range unsupportedFlags {
		if all.Lookup(name) == nil {
			all.String(name, "", "")
		}
		all.Lookup(name).Hidden = true
	}
	all.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "cert" || strings.HasPrefix(name, "cert-") {
			name = "certificate" + name[len("cert"):]
		}
		return pflag.NormalizedName(name)
	})
}

// readCosignFlags takes each flag that was not given from COSIGN_<FLAG>, as cosign does,
// and refuses those that are not supported.
func readCosignFlags(flags *pflag.FlagSet) (err error) {
	// A job that signs has COSIGN_KEY set, which has nothing to do with a policy.
	fromEnv := !flags.Changed("policy")
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "COSIGN_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); fromEnv && value != "" && !flag.Changed && flags.Set(flag.Name, value) != nil {
			err = fmt.Errorf("$%s is not a valid --%s", variable, flag.Name)
		}
		if why, ok := unsupportedFlags[flag.Name]; ok && flag.Value.String() != flag.DefValue {
			err = fmt.Errorf("--%s: %s", flag.Name, why)
		}
	})
	return err
}

// given returns the name of one of the flags that was set, or "".
func (f *signerFlags) given() (name string) {
	f.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			name = flag.Name
		}
	})
	return name
}

// query returns what the flags ask of any image: a signature, or an attestation of the given type.
func (f *signerFlags) query(ctx context.Context, predicateType string, hasTrustedRoot bool) (q verify.Query, err error) {
	spec, identity := f.spec, f.identity
	read := func(flag, reference string) string {
		text, failed := readPEM(ctx, reference)
		if failed != nil {
			err = cmp.Or(err, fmt.Errorf("%s: %w", flag, failed))
		}
		return text
	}
	// As in cosign, a trusted root overrides these variables.
	fromEnv := func(variable string) string {
		if hasTrustedRoot {
			return ""
		}
		return read("$"+variable, os.Getenv(variable))
	}
	if f.offline || hasTrustedRoot && !f.flags.Changed("rekor-url") {
		spec.RekorURL = ""
	}
	if !spec.IgnoreTlog {
		spec.RekorKey = fromEnv("SIGSTORE_REKOR_PUBLIC_KEY")
	}
	if spec.TSAChain = read("--timestamp-certificate-chain", f.tsaChain); spec.RequireTimestamp && spec.TSAChain == "" {
		spec.TSAChain = fromEnv("SIGSTORE_TSA_CERTIFICATE_FILE")
	}
	spec.Annotations, identity.Extensions, identity.Literal = map[string]string{}, map[string]string{}, true
	for _, pairs := range f.annotations {
		for pair := range strings.SplitSeq(pairs, ",") {
			name, value, ok := strings.Cut(pair, "=")
			if spec.Annotations[name] = value; !ok {
				return q, fmt.Errorf("--annotations %q is not KEY=VALUE", pair)
			}
		}
	}
	for name, value := range f.workflow {
		if *value != "" {
			identity.Extensions[name] = *value
		}
	}
	subject, issuer := identity.Subject+identity.SubjectRegExp, identity.Issuer+identity.IssuerRegExp
	switch {
	case predicateType != "" && len(f.annotations) > 0:
		return q, errors.New("--annotations applies to signatures, not to attestations")
	case f.key != "" && (subject+issuer+f.certificate+f.chain+f.roots+f.intermediates != "" || len(identity.Extensions) > 0):
		return q, errors.New("--key cannot go with the certificate flags, which would then check nothing")
	case verify.IsKMS(f.key):
		spec.KMS = f.key
	case f.key != "":
		spec.Key = read("--key", f.key)
	case subject == "":
		return q, errors.New("say whom to trust: --key, --certificate-identity (or its -regexp) with --certificate-oidc-issuer, or --policy")
	case issuer == "":
		return q, errors.New("--certificate-oidc-issuer or --certificate-oidc-issuer-regexp is required with a certificate identity")
	case f.chain != "" && f.roots+f.intermediates != "" || f.intermediates != "" && f.roots == "":
		return q, errors.New("give either --certificate-chain, or --ca-roots with optional --ca-intermediates")
	default:
		spec.Keyless, spec.Certificate, spec.CertificateChain = &identity, read("--certificate", f.certificate), read("--certificate-chain", f.chain)
		identity.Roots, identity.Intermediates = read("--ca-roots", f.roots), read("--ca-intermediates", f.intermediates)
		if f.chain+f.roots == "" {
			identity.Roots = fromEnv("SIGSTORE_ROOT_FILE")
		}
		if !spec.IgnoreSCT {
			spec.CTLogKey = fromEnv("SIGSTORE_CT_LOG_PUBLIC_KEY_FILE")
		}
	}
	if err != nil {
		return q, err
	}
	q = verify.Query{PredicateType: predicateType, OCI11: f.oci11, Repository: os.Getenv("COSIGN_REPOSITORY")}
	if q.Authority, err = verify.NewAuthority(spec); err != nil && f.key != "" {
		err = fmt.Errorf("--key %s: %w", f.key, err)
	}
	return q, err
}
