package verify

import (
	"cmp"
	"encoding/json"
	"maps"
	"strconv"

	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature/payload"
)

// Claim restates a verified signature of an image as "cosign verify" prints it:
// a bundle as cosign 3 does, and an older signature with the proofs that cosign 2 adds.
func (f *Finding) Claim(reference, digest string) (claim payload.SimpleContainerImage) {
	optional := map[string]any{}
	maps.Copy(optional, f.Annotations)
	if f.Format == Bundle {
		return payload.SimpleContainerImage{Optional: optional, Critical: payload.Critical{
			Identity: payload.Identity{DockerReference: reference},
			Image:    payload.Image{DockerManifestDigest: digest},
			Type:     cmp.Or(f.PredicateType, SignaturePredicateType),
		}}
	}
	_ = json.Unmarshal(f.Payload, &claim) // it was read before it verified
	if f.Certificate != nil {
		optional["Subject"] = append(cryptoutils.GetSubjectAlternateNames(f.Certificate), "")[0]
		for n, name := range fulcioExtensions[:lastBareExtension+1] {
			oid := FulcioOID + strconv.Itoa(n)
			if name == "oidcIssuer" {
				name = "Issuer"
			}
			if value := extensionOf(f.Certificate, oid); value != "" && name != "" {
				optional[oid], optional[name] = value, value
			}
		}
	}
	for field, proof := range map[string][]byte{"Bundle": f.LogEntry, "RFC3161Timestamp": f.Timestamp} {
		if json.Valid(proof) {
			optional[field] = json.RawMessage(proof)
		}
	}
	// Otherwise null and {} stay as they were signed.
	if len(optional) > 0 {
		claim.Optional = optional
	}
	return claim
}
