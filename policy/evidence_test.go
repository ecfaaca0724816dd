package policy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/verifytest"
)

const cleanScan = "attestations: [{type: scan, ATTESTORS, conditions: [{all: [{key: '{{ findings }}', operator: Equals, value: 0}]}]}]"

func (r *imageRig) scanGate(edits ...string) *policy.Set {
	return r.gate(strings.ReplaceAll(cleanScan, "ATTESTORS", r.attestors()), edits...)
}

func TestG8_G24_EachRefusalHasItsReason(t *testing.T) {
	r, stranger := newImageRig(t), verifytest.NewKeySigner()
	// The attestation names no attestor, so it takes the entry's.
	set := r.gate(r.attestors() + ", " + strings.ReplaceAll(cleanScan, "ATTESTORS, ", ""))
	for i, c := range []struct {
		signer, attester *verifytest.Signer
		kind             string
		predicate        policy.Object
		want             string
	}{
		{r.signer, r.signer, "scan", policy.Object{"findings": 0}, "pass"},
		{nil, r.signer, "scan", policy.Object{"findings": 0}, ": unsigned"},
		{stranger, r.signer, "scan", policy.Object{"findings": 0}, ": wrong signer"},
		{r.signer, stranger, "scan", policy.Object{"findings": 0}, "fail: "},
		{r.signer, r.signer, "other", policy.Object{"findings": 0}, ": attestation missing"},
		{r.signer, r.signer, "scan", policy.Object{"findings": 2}, ": condition failed ({{ findings }} Equals 0: found 2)"},
		{r.signer, r.signer, "scan", policy.Object{}, ": condition failed"},
	} {
		for _, format := range []verifytest.Format{verifytest.Legacy, verifytest.Bundle} {
			image := r.PushImage(fmt.Sprintf("app%d:%s", i, format))
			if c.signer != nil {
				r.Sign(image, c.signer, format, nil)
			}
			r.Attest(image, c.attester, format, c.kind, c.predicate)
			r.create(set, tagOf(image)).expect(t, c.want)
		}
	}
}

func TestG11_CountsNeedDistinctSigners(t *testing.T) {
	r, second := newImageRig(t), verifytest.NewKeySigner()
	once, both := r.signed("once:v1"), r.signed("both:v1")
	r.Sign(once, r.signer, verifytest.Bundle, nil)
	r.Sign(both, second, verifytest.Bundle, nil)
	a, b := keyEntry(r.signer), keyEntry(second)
	for set, admitted := range map[string][2]bool{
		"{count: 2, entries: [" + a + ", " + b + "]}":                                              {false, true},
		"{count: 2, entries: [" + a + ", " + a + "]}":                                              {false, false},
		"{count: 2, entries: [" + a + ", {attestor: {entries: [" + a + "]}}]}":                     {false, false},
		"{count: 2, entries: [" + keyEntry(r.signer, second) + "]}":                                {false, true},
		"{count: 1, entries: [" + b + ", " + a + "]}":                                              {true, true},
		"{entries: [" + a + ", " + b + "]}":                                                        {false, true},
		"{entries: [" + a + "]}, {entries: [" + b + "]}":                                           {false, true},
		"{count: 1, entries: [{annotations: {env: prod}, " + keyEntry(r.signer, second)[1:] + "]}": {false, false},
	} {
		gate := r.gate("attestors: [" + set + "]")
		if got := [2]bool{!r.create(gate, tagOf(once)).refused(), !r.create(gate, tagOf(both)).refused()}; got != admitted {
			t.Errorf("%s: admitted %v, want %v", set, got, admitted)
		}
	}
}

func TestG13_EveryVerifiedStatementMustMeetTheConditions(t *testing.T) {
	r := newImageRig(t)
	for i, findings := range slices.Repeat([][]int{{0, 1}, {1, 0}}, 8) { // statements are sorted by a hash, so either may come first
		image := r.PushImage(fmt.Sprint("app:", i))
		for _, n := range findings {
			r.Attest(image, r.signer, verifytest.Legacy, "scan", policy.Object{"findings": n})
		}
		r.create(r.scanGate(), tagOf(image)).expectRefused(t, "condition failed")
	}
	image := r.PushImage("app:clean")
	r.Attest(image, verifytest.NewKeySigner(), verifytest.Legacy, "scan", policy.Object{"findings": 9})
	r.Attest(image, r.signer, verifytest.Legacy, "scan", policy.Object{"findings": 0})
	r.create(r.scanGate(), tagOf(image)).expectAdmitted(t)
}

func TestG16_AChangedKeyCountsAtOnce(t *testing.T) {
	r := newImageRig(t)
	image := r.signed("app:v1")
	for _, rule := range []string{
		"verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keys: {secret: {namespace: keys, name: k}, rekor: {ignoreTlog: true}}}]}]}]",
		"verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keys: {publicKeys: 'k8s://keys/k', rekor: {ignoreTlog: true}}}]}]}]",
		"context: [{name: cm, configMap: {namespace: keys, name: k}}], " +
			"verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keys: {publicKeys: '{{ cm.data.key }}', rekor: {ignoreTlog: true}}}]}]}]",
	} {
		set := ruleSet(t, rule)
		for _, signer := range []*verifytest.Signer{r.signer, verifytest.NewKeySigner(), r.signer} {
			r.cluster.put(parseObject(t, fmt.Sprintf("{kind: Secret, metadata: {namespace: keys, name: k}, data: {cosign.pub: %s}}", asJSON([]byte(signer.PublicKey())))))
			r.cluster.put(parseObject(t, fmt.Sprintf("{kind: ConfigMap, metadata: {namespace: keys, name: k}, data: {key: %q}}", signer.PublicKey())))
			if d := r.create(set, image.String()); d.refused() != (signer != r.signer) {
				t.Errorf("%s: %s", rule, d)
			}
		}
		r.cluster.objects = nil
		r.create(set, image.String()).expectRefused(t, "could not check", "was not found")
	}
}

func TestG17_ConditionsRunOnEveryRequestWhateverTheCacheHolds(t *testing.T) {
	for _, noCache := range []bool{false, true} {
		r := newImageRig(t, func(o *verify.Options) { o.NoCache = noCache })
		image := r.PushImage("app:v1")
		r.Attest(image, r.signer, verifytest.Bundle, "for", policy.Object{"namespace": "shop", "request": policy.Object{"namespace": "shop"}})
		set := r.gate("attestations: [{type: for, " + r.attestors() + ", conditions: [{all: [{key: '{{ namespace }}', operator: Equals, value: '{{ request.namespace }}'}]}]}]")
		for range 2 {
			r.create(set, tagOf(image)).expectImage(t, image.String())
			decide(r.engine, set, policy.NewRequest(edited(podOf(t, tagOf(image)), "metadata.namespace", "other"))).expectRefused(t, "condition failed")
		}
	}
}

func TestNamedAttestationsAreJudgedTogether(t *testing.T) {
	r := newImageRig(t)
	set := r.gate("attestations: [{name: scan, type: scan, " + r.attestors() + "}, {name: vex, type: vex, " + r.attestors() + "}], " +
		"validate: {message: unexplained, deny: {conditions: {any: [{key: '{{ scan.ids }}', operator: AnyNotIn, value: '{{ vex.ids }}'}]}}}")
	for id, want := range map[string]string{"a": "pass", "b": "condition failed (unexplained"} {
		image := r.PushImage("app:" + id)
		r.Attest(image, r.signer, verifytest.Legacy, "scan", policy.Object{"ids": []string{id}})
		r.Attest(image, r.signer, verifytest.Legacy, "vex", policy.Object{"ids": []string{"a"}})
		r.create(set, tagOf(image)).expect(t, want)
	}
}

func TestTheNewestAttestationAndItsAge(t *testing.T) {
	r := newImageRig(t)
	image := r.PushImage("app:v1")
	scan := func(findings int, age time.Duration) {
		finished := r.engine.Now().Add(-age).Format(time.RFC3339)
		r.Attest(image, r.signer, verifytest.Legacy, "scan", policy.Object{"findings": findings, "metadata": policy.Object{"scanFinishedOn": finished}})
		r.ahead.Add(int64(3 * time.Second)) // past the lifetime of a refusal
	}
	newest := r.scanGate("metadata.annotations={attestgate.io/newest-attestation: 'true', attestgate.io/max-attestation-age: 30m}")
	scan(3, 20*time.Minute)
	r.create(newest, tagOf(image)).expectRefused(t, "found 3")
	scan(0, 10*time.Minute)
	r.create(newest, tagOf(image)).expectAdmitted(t)
	r.create(r.scanGate(), tagOf(image)).expectRefused(t, "found 3")
	r.ahead.Add(int64(21 * time.Minute))
	r.create(newest, tagOf(image)).expectRefused(t, "older than 30m")

	undated := r.PushImage("app:undated")
	r.Attest(undated, r.signer, verifytest.Legacy, "scan", policy.Object{"findings": 0})
	r.create(newest, tagOf(undated)).expectRefused(t, "says when it was made")
}

func TestG3_AnIndexNeedsItsOwnEvidenceUnlessThePolicyAcceptsPlatforms(t *testing.T) {
	r := newImageRig(t)
	index, platforms := r.PushIndex("app:v1")
	lenient := r.gate(r.attestors(), "metadata.annotations={attestgate.io/accept-signed-platforms: 'true'}")
	r.Sign(platforms[0], r.signer, verifytest.Legacy, nil)
	r.create(lenient, tagOf(index)).expectRefused(t, "unsigned", "linux/arm64")
	r.Sign(platforms[1], r.signer, verifytest.Bundle, nil)
	r.ahead.Add(int64(3 * time.Second))
	r.create(lenient, tagOf(index)).expectImage(t, index.String())
	r.create(r.gate(r.attestors()), tagOf(index)).expectRefused(t, "unsigned", "index")
}

func TestG9_AnEmptyVariableLiftsNoConstraint(t *testing.T) {
	sigstore := verifytest.NewSigstore()
	r := newImageRig(t, func(o *verify.Options) { o.TrustedRoot = sigstore.TrustedRoot() })
	image := r.PushImage("app:v1")
	r.Sign(image, sigstore.Keyless("anyone@example.com", "https://issuer.test", nil), verifytest.Bundle, nil)
	set := r.gate(`attestors: [{entries: [{keyless: {subject: "{{ request.object.metadata.labels.signer || '' }}", issuer: 'https://issuer.test'}}]}]`)
	r.create(set, tagOf(image)).expectRefused(t, "subject: ", "is empty")
}

func TestTheLogProofIsRequiredUnlessIgnored(t *testing.T) {
	sigstore := verifytest.NewSigstore()
	r := newImageRig(t, func(o *verify.Options) { o.TrustedRoot = sigstore.TrustedRoot() })
	logged, unlogged := r.PushImage("logged:v1"), r.signed("unlogged:v1")
	signer := sigstore.KeySigner()
	r.Sign(logged, signer, verifytest.Legacy, nil)
	r.create(r.gate(fmt.Sprintf("key: %q", signer.PublicKey())), tagOf(logged)).expectAdmitted(t)
	r.create(r.gate(fmt.Sprintf("key: %q", r.signer.PublicKey())), tagOf(unlogged)).expectRefused(t)

	r.Sign(unlogged, sigstore.Keyless("shop@example.com", "https://issuer.test", nil), verifytest.Bundle, nil)
	r.ahead.Add(int64(3 * time.Second))
	perNamespace := r.gate("attestors: [{entries: [{keyless: {subject: '{{ request.namespace }}@example.com', issuer: 'https://issuer.test'}}]}]")
	r.create(perNamespace, tagOf(unlogged)).expectAdmitted(t)
	decide(r.engine, perNamespace, policy.NewRequest(edited(podOf(t, tagOf(unlogged)), "metadata.namespace", "other"))).expectRefused(t, "wrong signer")
}

func TestALargeStatementIsCachedWithOnlyTheFieldsThatAreRead(t *testing.T) {
	r := newImageRig(t)
	image := r.PushImage("app:v1")
	r.Attest(image, r.signer, verifytest.Legacy, "sbom", policy.Object{"format": "spdx", "packages": []string{strings.Repeat("a", 1<<20), "log4j"}})
	refusing := func(expression string) decision {
		condition := `{key: "{{ ` + expression + ` }}", operator: NotEquals, value: log4j}`
		return r.create(r.gate("attestations: [{type: sbom, "+r.attestors()+", conditions: [{all: ["+condition+"]}]}]"), tagOf(image))
	}
	refusing("format").expectAdmitted(t)
	if cached := r.engine.Verifier.CacheStats().Bytes; cached > 4096 {
		t.Errorf("%d bytes are cached", cached)
	}
	// Each default would let the image in if the field were left out, or if the result above were reused.
	refusing("packages[1] || 'none'").expectRefused(t, "condition failed")
	refusing("{{ 'packages' }}[1] || 'none'").expectRefused(t, "condition failed")
}
