package policy_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/treetest"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/verifytest"
)

// randomSupply is a registry of images with random evidence, and makes random policies and workloads over it.
type randomSupply struct {
	*imageRig
	random     *rand.Rand
	signers    []*verifytest.Signer
	references []string
}

func newRandomSupply(t *testing.T, seed uint64) *randomSupply {
	s := &randomSupply{imageRig: newImageRig(t), random: rand.New(rand.NewPCG(seed, 1))}
	s.signers = []*verifytest.Signer{s.signer, verifytest.NewKeySigner()}
	for i := range 10 {
		image := s.PushImage(fmt.Sprintf("%s:v%d", treetest.Pick(s.random, "app", "tool"), i))
		for range s.random.IntN(9) {
			signer, format := treetest.Pick(s.random, s.signers...), treetest.Pick(s.random, verifytest.Legacy, verifytest.Bundle)
			if s.random.IntN(2) == 0 {
				s.Sign(image, signer, format, map[string]string{"env": treetest.Pick(s.random, "prod", "test")})
			} else {
				s.Attest(image, signer, format, "scan", policy.Object{"findings": s.random.IntN(3), "for": treetest.Pick(s.random, "shop", "other")})
			}
		}
		s.references = append(s.references, tagOf(image), tagOf(image), image.String())
	}
	s.references = append(s.references, s.Host+"/app:missing")
	return s
}

func (s *randomSupply) policies() (set *policy.Set, written string) {
	pick := func(choices ...string) string { return treetest.Pick(s.random, choices...) }
	a, b := keyEntry(s.signers[0]), keyEntry(s.signers[1])
	attestors := func() string {
		return "attestors: [" + pick("{entries: ["+a+"]}", "{entries: ["+b+"]}", "{count: 1, entries: ["+a+", "+b+"]}", "{count: 2, entries: ["+a+", "+b+"]}") + "]"
	}
	var policies []*policy.Policy
	for i := range 1 + s.random.IntN(2) {
		scan := "attestations: [{type: scan, " + attestors() + ", conditions: [{all: [" +
			pick("{key: '{{ findings }}', operator: LessThan, value: 2}", "{key: '{{ for }}', operator: Equals, value: '{{ request.namespace }}'}") + "]}]}]"
		rule := "verifyImages: [{imageReferences: ['" + pick("*", "*/app:*", "*/tool:*") + "'], " +
			pick("", "", "mutateDigest: false, ", "mutateDigest: false, verifyDigest: false, ", "failureAction: Audit, ") +
			pick(attestors(), "annotations: {env: prod}, "+attestors(), scan, attestors()+", "+scan, "required: false") + "}]"
		policies = append(policies, ruleSet(s.t, rule, fmt.Sprint("metadata.name=p", i), "spec.failurePolicy="+pick("Fail", "Ignore")).Policies()...)
		written += rule + "\n"
	}
	return policy.NewSet(policies, nil), written
}

func (s *randomSupply) workload() policy.Object {
	images := make([]string, 1+s.random.IntN(2))
	for i := range images {
		images[i] = treetest.Pick(s.random, s.references...)
	}
	object := workload(s.t, treetest.Pick(s.random, "Pod", "Deployment", "CronJob"), podSpec(images...))
	return edited(object, "metadata.namespace", treetest.Pick(s.random, "shop", "other"))
}

func (s *randomSupply) newEngine(noCache bool) *policy.Engine {
	verifier, err := verify.New(verify.Options{Registry: s.Options(), NoCache: noCache})
	if err != nil {
		s.t.Fatal(err)
	}
	return &policy.Engine{Cluster: s.cluster, Verifier: verifier}
}

func TestG17_ColdWarmAndUncachedVerdictsAgree(t *testing.T) {
	s := newRandomSupply(t, 17)
	uncached, seen := s.newEngine(true), map[string]int{}
	for range 120 {
		set, written := s.policies()
		request := policy.NewRequest(s.workload())
		want := decide(uncached, set, request)
		fresh := s.newEngine(false)
		// The rig's own engine is warm with what every earlier policy asked.
		for i, engine := range []*policy.Engine{fresh, fresh, s.engine} {
			if got := decide(engine, set, request); got.String() != want.String() || got.refused() != want.refused() || asJSON(got.object) != asJSON(want.object) {
				t.Fatalf("%s on %s\nuncached: %s\n%s\n%s: %s\n%s", written, asJSON(request.Object),
					want, asJSON(want.object), []string{"cold", "warm", "shared"}[i], got, asJSON(got.object))
			}
		}
		for _, outcome := range []string{"pass", "unsigned", "wrong signer", "attestation missing", "condition failed", "not pinned"} {
			seen[outcome] += strings.Count(want.String(), outcome)
		}
	}
	for outcome, count := range seen {
		if count == 0 {
			t.Errorf("no case gave %q", outcome)
		}
	}
}

func TestG31_PinningTwiceChangesNothing(t *testing.T) {
	s, pinned := newRandomSupply(t, 31), 0
	for range 300 {
		set, written := s.policies()
		object := s.workload()
		once := decide(s.engine, set, policy.NewRequest(object))
		for _, request := range []*policy.Request{policy.NewRequest(once.object), updateOf(object, once.object)} {
			if twice := decide(s.engine, set, request); len(policy.Diff(once.object, twice.object)) > 0 || twice.refused() && !once.refused() {
				t.Fatalf("%s on %s\nonce: %s\n%s\ntwice: %s\n%s", written, asJSON(object), once, asJSON(once.object), twice, asJSON(twice.object))
			}
		}
		for _, operation := range policy.Diff(object, once.object) {
			tag, _, _ := strings.Cut(fmt.Sprint(operation.Value), "@sha256:")
			if pinned++; !strings.HasSuffix(operation.Path, "/image") || !strings.Contains(asJSON(object), `"`+tag+`"`) {
				t.Fatalf("%s on %s did more than append a digest: %v", written, asJSON(object), operation)
			}
		}
	}
	if pinned < 20 {
		t.Errorf("only %d images were pinned", pinned)
	}
}
