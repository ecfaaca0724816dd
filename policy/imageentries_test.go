package policy_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func TestG14_RulesMatchAndPinsKeepTheNameBehindAMirror(t *testing.T) {
	r := newImageRig(t)
	options := verify.Options{Registry: r.Options()}
	options.Registry.Mirrors = map[string]string{"origin.invalid": r.Host}
	r.engine.Verifier, _ = verify.New(options)
	good := r.signed("app:v1")
	r.PushImage("app:v2")
	set := ruleSet(t, "verifyImages: [{imageReferences: ['origin.invalid/*'], "+r.attestors()+"}]")
	r.create(set, "origin.invalid/app:v1").expectImage(t, "origin.invalid/app:v1@"+good.Digest)
	r.create(set, "origin.invalid/app:v2").expectRefused(t, "origin.invalid/app:v2: unsigned")
}

func TestG16_EachEntryOfARuleIsVerifiedWithItsOwnKey(t *testing.T) {
	r, second := newImageRig(t), verifytest.NewKeySigner()
	once, both := r.signed("once:v1"), r.signed("both:v1")
	r.Sign(both, second, verifytest.Legacy, nil)
	set := r.gate(r.attestors() + "}, {imageReferences: ['*'], attestors: [{entries: [" + keyEntry(second) + "]}]")
	for range 2 {
		r.create(set, tagOf(both)).expectImage(t, both.String())
		r.create(set, once.String()).expectRefused(t, "wrong signer")
	}
}

func TestG17_AConfigMapOrTheClockChangesAWarmVerdict(t *testing.T) {
	r := newImageRig(t)
	image := r.PushImage("app:v1")
	r.Attest(image, r.signer, verifytest.Legacy, "scan", policy.Object{"findings": 1, "at": r.engine.Now().Format(time.RFC3339)})
	set := ruleSet(t, "context: [{name: cm, configMap: {namespace: shop, name: most}}], verifyImages: [{imageReferences: ['*'], "+
		"attestations: [{name: scan, type: scan, "+r.attestors()+`, conditions: [{all: [{key: "{{ time_since('', at, '') }}", operator: LessThan, value: 10m}]}]}], `+
		"validate: {deny: {conditions: {any: [{key: '{{ scan.findings }}', operator: GreaterThan, value: '{{ to_number(cm.data.most) }}'}]}}}}]")
	allowing := func(most string) decision {
		r.cluster.put(parseObject(t, "{kind: ConfigMap, metadata: {namespace: shop, name: most}, data: {most: '"+most+"'}}"))
		return r.create(set, image.String())
	}
	allowing("1").expectAdmitted(t)
	allowing("0").expectRefused(t, "condition failed")
	allowing("1").expectAdmitted(t)
	r.ahead.Add(int64(11 * time.Minute))
	allowing("1").expectRefused(t, "condition failed")
}

func TestG19_TheImagesOfOneObjectAreFetchedSideBySide(t *testing.T) {
	r := newImageRig(t)
	images := []string{tagOf(r.signed("a:v1")), tagOf(r.signed("b:v1")), tagOf(r.signed("c:v1"))}
	var arrived atomic.Int32
	together := make(chan struct{})
	r.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		if !strings.HasSuffix(request.URL.Path, "/manifests/v1") {
			return false
		}
		if arrived.Add(1) == 3 {
			close(together)
		}
		select {
		case <-together:
		case <-time.After(5 * time.Second):
			t.Error("one tag's look-up waited for another's")
		}
		return false
	})
	r.create(r.gate(r.attestors()), images...).expectAdmitted(t)
}

// privateRig has a registry that needs the pull secret gate/pull.
func privateRig(t *testing.T) (*imageRig, *verifytest.Registry) {
	r, private := newImageRig(t), verifytest.NewRegistry(verifytest.RegistryOptions{Username: "robot", Password: "hunter2"})
	t.Cleanup(private.Close)
	r.engine.Namespace, r.engine.PullSecrets = "gate", []string{"pull"}
	r.cluster.put(parseObject(t, fmt.Sprintf("{kind: Secret, metadata: {namespace: gate, name: pull}, data: {.dockerconfigjson: %s}}", asJSON(private.DockerConfig()))))
	return r, private
}

func TestG20_ARuleThatCannotSignInTurnsNoOtherRuleIntoAnError(t *testing.T) {
	r, private := privateRig(t)
	unsigned := tagOf(private.PushImage("app:v1"))
	gate := r.gate(r.attestors(), "spec.failurePolicy=Ignore").Policies()
	tenant := r.gate(r.attestors(), append(inShop, "spec.failurePolicy=Ignore")...).Policies()
	for _, policies := range [][]*policy.Policy{slices.Concat(gate, tenant), slices.Concat(tenant, gate)} {
		r.create(policy.NewSet(policies, nil), unsigned).expectRefused(t, "unsigned")
	}
}

func TestG24_ADenialHoldsNoCredential(t *testing.T) {
	r, private := privateRig(t)
	image := tagOf(private.PushImage("app:v1"))
	private.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		_, password, signedIn := request.BasicAuth()
		if signedIn {
			http.Error(w, fmt.Sprintf(`{"errors": [{"code": "DENIED", "message": "%s %s"}]}`, password, request.Header.Get("Authorization")), http.StatusForbidden)
		}
		return signedIn
	})
	for _, reference := range []string{image, image + "@sha256:" + strings.Repeat("a", 64)} {
		d := r.create(r.gate(r.attestors()), reference)
		d.expectRefused(t, "could not check", "403")
		if text := d.String(); strings.Contains(text, "hunter2") || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte("robot:hunter2"))) {
			t.Errorf("the denial reads %s", text)
		}
	}
}

func TestG31_OnlyEntriesThatAskForItPin(t *testing.T) {
	r := newImageRig(t)
	asked, unasked, unselected := r.signed("asked:v1"), r.signed("unasked:v1"), r.signed("other:v1")
	set := ruleSet(t, "verifyImages: [{imageReferences: ['*/asked:*'], "+r.attestors()+"}, "+
		"{imageReferences: ['*/unasked:*'], mutateDigest: false, verifyDigest: false, "+r.attestors()+"}]")
	d := r.create(set, tagOf(unasked), tagOf(asked), tagOf(unselected))
	if d.expectAdmitted(t); asJSON(d.object) != asJSON(podOf(t, tagOf(unasked), asked.String(), tagOf(unselected))) {
		t.Errorf("got %s", asJSON(d.object))
	}
}

func TestG9_AnAttestorsOwnAnnotationCounts(t *testing.T) {
	r := newImageRig(t)
	set := r.gate("annotations: {env: test, team: a}, attestors: [{entries: [{annotations: {env: prod}, " + keyEntry(r.signer)[1:] + "]}]")
	for name, refused := range map[string]bool{"prod-a": false, "test-a": true, "prod-b": true} {
		env, team, _ := strings.Cut(name, "-")
		image := r.PushImage(name + ":v1")
		r.Sign(image, r.signer, verifytest.Legacy, map[string]string{"env": env, "team": team})
		if d := r.create(set, image.String()); d.refused() != refused {
			t.Errorf("%s: refused is %t: %s", name, d.refused(), d)
		}
	}
}
