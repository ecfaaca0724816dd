package policy_test

import (
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestDenyConditionsKeepOnlyTheFieldsThatTheyRead(t *testing.T) {
	r := newImageRig(t)
	image := r.PushImage("app:v1")
	r.Attest(image, r.signer, verifytest.Legacy, "sbom", policy.Object{"format": "spdx", "name": "web", "packages": []string{strings.Repeat("a", 1<<20), "log4j"}})
	refusing := func(expression, value string) decision {
		deny := `validate: {message: "in {{ sbom.name }}", deny: {conditions: {any: [{key: "{{ ` + expression + ` }}", operator: Equals, value: ` + value + `}]}}}`
		return r.create(r.gate("attestations: [{name: sbom, type: sbom, "+r.attestors()+"}], "+deny), tagOf(image))
	}
	refusing("sbom.format", "cyclonedx").expectAdmitted(t)
	refusing("sbom.format", "spdx").expectRefused(t, "in web")
	if cached := r.engine.Verifier.CacheStats().Bytes; cached > 4096 {
		t.Errorf("%d bytes are cached", cached)
	}
	// Each would let the image in if a field were left out.
	refusing("sbom.packages[1] || 'none'", "log4j").expectRefused(t, "condition failed")
	refusing("length(sbom)", "3").expectRefused(t, "condition failed")
	refusing("length(sbom.*)", "3").expectRefused(t, "condition failed")
}
