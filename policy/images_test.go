package policy_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

// imageRig is an engine with a registry, a trusted signer and a clock that a test moves.
type imageRig struct {
	*verifytest.Registry
	t       testing.TB
	signer  *verifytest.Signer
	cluster *fakeCluster
	engine  *policy.Engine
	ahead   atomic.Int64
}

func newImageRig(t testing.TB, configure ...func(*verify.Options)) *imageRig {
	r := &imageRig{Registry: verifytest.NewRegistry(verifytest.RegistryOptions{}), t: t, signer: verifytest.NewKeySigner(), cluster: &fakeCluster{}}
	t.Cleanup(r.Close)
	now := func() time.Time { return time.Now().Add(time.Duration(r.ahead.Load())) }
	options := verify.Options{Registry: r.Options(), Now: now}
	for _, f := range configure {
		f(&options)
	}
	verifier, err := verify.New(options)
	if err != nil {
		t.Fatal(err)
	}
	r.engine = &policy.Engine{Cluster: r.cluster, Verifier: verifier, Now: now}
	return r
}

func (r *imageRig) signed(repoTag string) registry.Image {
	image := r.PushImage(repoTag)
	r.Sign(image, r.signer, verifytest.Legacy, nil)
	return image
}

func keyEntry(signers ...*verifytest.Signer) string {
	var keys string
	for _, s := range signers {
		keys += s.PublicKey()
	}
	return fmt.Sprintf("{keys: {publicKeys: %q, rekor: {ignoreTlog: true}}}", keys)
}

func (r *imageRig) attestors() string { return "attestors: [{entries: [" + keyEntry(r.signer) + "]}]" }

// gate is a rule with one entry for every image.
func (r *imageRig) gate(entry string, edits ...string) *policy.Set {
	return ruleSet(r.t, "verifyImages: [{imageReferences: ['*'], "+entry+"}]", edits...)
}

func (r *imageRig) create(set *policy.Set, images ...string) decision {
	return decide(r.engine, set, policy.NewRequest(podOf(r.t, images...)))
}

func tagOf(image registry.Image) string { return image.WithDigest("").String() }

func (d decision) expectImage(t testing.TB, want string) {
	t.Helper()
	if d.expectAdmitted(t); !strings.Contains(asJSON(d.object), `"`+want+`"`) {
		t.Errorf("got %s, want the image %s", asJSON(d.object), want)
	}
}

func TestG1_ATagIsResolvedOnceForEveryRule(t *testing.T) {
	r := newImageRig(t)
	good, set := r.signed("app:v1"), r.gate(r.attestors())
	// With other credentials, the registry client does not merge the two rules' look-ups.
	second := r.gate("imageRegistryCredentials: {providers: [default]}, "+r.attestors(), "metadata.name=second")
	set = policy.NewSet(slices.Concat(set.Policies(), second.Policies()), nil)
	var heads atomic.Int32
	r.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		if strings.HasSuffix(request.URL.Path, "/manifests/v1") && heads.Add(1) == 2 {
			r.PushImage("app:v1")
		}
		return false
	})
	d := r.create(set, tagOf(good), tagOf(good))
	if d.expectImage(t, good.String()); heads.Load() != 1 || strings.Count(asJSON(d.object), good.Digest) != 2 {
		t.Errorf("%d resolutions gave %s", heads.Load(), asJSON(d.object))
	}
}

func TestG4_EveryImageOfEveryWorkloadIsVerifiedAndPinned(t *testing.T) {
	r := newImageRig(t)
	good, bad := r.signed("app:v1"), r.PushImage("bad:v1")
	set := ruleSet(t, "verifyImages: [{imageReferences: ['"+r.Host+"/*'], "+r.attestors()+"}]")
	beside := "{name: x, image: other.test/a}, {name: y, image: '" + tagOf(good) + "'}"
	for _, place := range []string{
		"containers: [{name: it, image: 'IMAGE'}, " + beside + "]",
		"containers: [" + beside + ", {name: it, image: 'IMAGE'}]",
		"containers: [" + beside + "], initContainers: [{name: it, image: 'IMAGE'}]",
		"containers: [" + beside + "], ephemeralContainers: [{name: it, image: 'IMAGE'}]",
		"containers: [" + beside + "], volumes: [{name: it, image: {reference: 'IMAGE'}}]",
	} {
		for _, kind := range []string{"Pod", "Deployment", "CronJob"} {
			with := func(image registry.Image) decision {
				return decide(r.engine, set, policy.NewRequest(workload(t, kind, "{"+strings.ReplaceAll(place, "IMAGE", tagOf(image))+"}")))
			}
			with(bad).expectRefused(t, " it: image "+tagOf(bad)+": unsigned")
			if d := with(good); d.refused() || strings.Count(asJSON(d.object), good.String()) != 2 {
				t.Errorf("%s with %s: %s, %s", kind, place, d, asJSON(d.object))
			}
		}
	}
	old := podOf(t, tagOf(bad))
	debug := func(image registry.Image) decision {
		request := updateOf(old, edited(old, "spec.ephemeralContainers", []any{policy.Object{"name": "debug", "image": tagOf(image)}}))
		request.SubResource, request.ParentKind = "ephemeralcontainers", request.Kind
		return decide(r.engine, set, request)
	}
	debug(good).expectImage(t, good.String())
	debug(bad).expectRefused(t, "container debug")
}

func TestG5_OnlyTheFinalObjectAndItsEvidenceCount(t *testing.T) {
	r := newImageRig(t)
	good, bad, set := r.signed("app:v1"), r.PushImage("bad:v1"), r.gate(r.attestors())
	validate := func(image, claim string) decision {
		pod := edited(podOf(t, image), "metadata.annotations", policy.Object{"kyverno.io/verify-images": fmt.Sprintf(`{%q: %q}`, image, claim)})
		return decision{pod, r.engine.Validate(context.Background(), set, policy.NewRequest(pod))}
	}
	validate(bad.String(), "pass").expectRefused(t, "unsigned")
	validate(good.String(), "fail").expectAdmitted(t)
	validate(tagOf(good), "pass").expectRefused(t, "not pinned")
}

func TestG6_RulesSelectEverySpellingAndSkipNarrowly(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		entry            string
		selected, passed []string
	}{
		{"imageReferences: ['docker.io/library/nginx:*']", []string{"nginx", "docker.io/nginx:1", "index.docker.io/library/nginx", "Docker.IO/nginx", "nginx" + digest, "not a name"}, []string{"other.test/nginx"}},
		{"imageReferences: ['registry.example.com/*']", []string{"REGISTRY.example.com/a", "registry.example.com:443/a"}, []string{"registry.example.com.evil.test/app"}},
		{"imageReferences: ['a.test/app:v1']", []string{"a.test/app:v1" + digest}, []string{"a.test/app:v2"}},
		{"imageReferences: ['*'], skipImageReferences: ['*.example.com/*', 'a.test/app:v1']",
			[]string{"evil.test/a.example.com/app", "docker.io/a.example.com/app", "a.test/app:v1" + digest}, []string{"a.example.com/b/app", "a.test/app:v1"}},
	} {
		set := ruleSet(t, "verifyImages: [{mutateDigest: false, "+c.entry+"}]")
		for _, image := range slices.Concat(c.selected, c.passed) {
			if d := decide(&policy.Engine{}, set, policy.NewRequest(podOf(t, image))); d.refused() != slices.Contains(c.selected, image) {
				t.Errorf("%s on %s: %q", c.entry, image, d)
			}
		}
	}
}

func TestG15_AMovedTagIsJudgedByItsNewDigest(t *testing.T) {
	r := newImageRig(t)
	first, set := r.signed("app:v1"), r.gate(r.attestors())
	r.create(set, tagOf(first)).expectImage(t, first.String())
	r.PushImage("app:v1")
	r.create(set, tagOf(first)).expectRefused(t, "unsigned")
	third := r.signed("app:v1")
	r.create(set, tagOf(first)).expectImage(t, third.String())

	r = newImageRig(t, func(o *verify.Options) { o.Registry.TagTTL = time.Hour })
	first = r.signed("app:v1")
	r.create(r.gate(r.attestors()), tagOf(first)).expectImage(t, first.String())
	r.PushImage("app:v1")
	r.create(r.gate(r.attestors()), tagOf(first)).expectImage(t, first.String())
	r.create(r.gate("mutateDigest: false, verifyDigest: false, "+r.attestors()), tagOf(first)).expectRefused(t, "unsigned")
}

func TestG19_OnlyWhatARuleNeedsReachesTheRegistry(t *testing.T) {
	r := newImageRig(t)
	good, other := r.signed("app:v1"), r.PushImage("other:v1")
	set := ruleSet(t, "verifyImages: [{imageReferences: ['*/app:*'], "+r.attestors()+"}]")
	r.create(set, tagOf(good)).expectAdmitted(t)
	time.Sleep(50 * time.Millisecond) // the look-ups for the other formats may still be under way
	r.Requests()
	if r.create(set, good.String(), tagOf(other)).expectAdmitted(t); len(r.Requests()) > 0 {
		t.Error("a pinned image or an unselected one caused a request")
	}
}

func TestG20_IgnoreExcusesAnOutageButNoRefusalBesideIt(t *testing.T) {
	r := newImageRig(t)
	stalled, bad := r.signed("stalled:v1"), r.PushImage("bad:v1")
	r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if strings.Contains(request.URL.Path, "stalled") {
			http.Error(w, "a long page with a t0ken", http.StatusForbidden)
		}
		return strings.Contains(request.URL.Path, "stalled")
	})
	ignore := r.gate(r.attestors(), "spec.failurePolicy=Ignore")
	r.create(r.gate(r.attestors()), tagOf(stalled)).expectRefused(t, "error: ", "could not check")
	r.create(ignore, tagOf(stalled)).expectAdmitted(t)
	if d := r.create(ignore, tagOf(stalled), tagOf(bad)); !d.refused() || strings.Contains(d.String(), "t0ken") {
		t.Errorf("got %s", d)
	}
	r.create(ignore, slices.Repeat([]string{tagOf(stalled)}, 257)...).expectRefused(t, "more than 256 images")
}

func TestG24_ADenialIsBoundedAndStable(t *testing.T) {
	r := newImageRig(t)
	var images []string
	for i := range 20 {
		images = append(images, tagOf(r.PushImage(fmt.Sprintf("bad%d:v1", i))))
	}
	set := r.gate(r.attestors())
	d := r.create(set, images...)
	if d.expectRefused(t, "container c0: image "+images[0]+": unsigned", "and 12 more"); r.create(set, images...).String() != d.String() {
		t.Error("the second denial reads differently")
	}
}

func TestG30_ImageRulesLeaveUnchangedImagesAlone(t *testing.T) {
	r := newImageRig(t)
	good, bad, set := r.signed("app:v1"), r.PushImage("bad:v1"), r.gate(r.attestors())
	old := workload(t, "Deployment", podSpec(tagOf(bad)))
	decide(r.engine, set, updateOf(old, edited(old, "spec.replicas", 9.0))).expect(t, "")
	if decide(r.engine, set, deletionOf(old)).expect(t, ""); len(r.Requests()) > 0 {
		t.Error("a registry was asked")
	}
	fixed := workload(t, "Deployment", podSpec(good.String()))
	decide(r.engine, set, updateOf(old, fixed)).expectAdmitted(t)
	decide(r.engine, set, updateOf(fixed, old)).expectRefused(t, "unsigned")
}

func TestG31_G32_WhatIsVerifiedButNotPinned(t *testing.T) {
	r := newImageRig(t)
	good, bad, set := r.signed("app:v1"), r.PushImage("bad:v1"), r.gate(r.attestors())
	pinned := r.create(set, tagOf(good)).object
	if again := decide(r.engine, set, policy.NewRequest(pinned)); len(policy.Diff(pinned, again.object)) > 0 {
		t.Error("pinning changed its own output")
	}
	podsOnly := *r.engine
	podsOnly.PinPodsOnly = true
	owned := func(image string) policy.Object {
		return edited(workload(t, "ReplicaSet", podSpec(image)), "metadata.ownerReferences", []any{policy.Object{"kind": "Deployment"}})
	}
	for name, c := range map[string]struct {
		engine *policy.Engine
		set    *policy.Set
		object func(string) policy.Object
	}{
		"a Deployment's ReplicaSet": {r.engine, set, owned},
		"pinning Pods only":         {&podsOnly, set, func(image string) policy.Object { return workload(t, "Deployment", podSpec(image)) }},
		"Audit":                     {r.engine, r.gate("failureAction: Audit, " + r.attestors()), func(image string) policy.Object { return podOf(t, image) }},
	} {
		object := c.object(tagOf(good))
		d := decide(c.engine, c.set, policy.NewRequest(object))
		if d.expect(t, "pass"); !tree.Equal(d.object, object) {
			t.Errorf("%s: changed to %s", name, asJSON(d.object))
		}
		d = decide(c.engine, c.set, policy.NewRequest(c.object(tagOf(bad))))
		if d.expect(t, "fail: ", "unsigned"); d.refused() == (name == "Audit") {
			t.Errorf("%s: refused is %t", name, d.refused())
		}
	}
	decide(r.engine, ruleSet(t, "mutate: {patchStrategicMerge: {spec: {a: b}}}"), policy.NewRequest(owned("a"))).expect(t, "")
}

func TestEntriesWithoutAttestors(t *testing.T) {
	r := newImageRig(t)
	good, bad := r.signed("app:v1"), r.PushImage("bad:v1")
	r.create(r.gate("required: false"), tagOf(bad)).expectImage(t, bad.String())
	r.create(r.gate("required: false, mutateDigest: false"), tagOf(bad)).expectRefused(t, "not pinned")
	catchAll := ruleSet(t, "verifyImages: [{imageReferences: ['*']}, {imageReferences: ['*/app:*'], "+r.attestors()+"}]")
	r.create(catchAll, tagOf(good)).expectImage(t, good.String())
	r.create(catchAll, tagOf(bad)).expectRefused(t, "unsigned")
}

func TestImageExtractors(t *testing.T) {
	r := newImageRig(t)
	good, bad := r.signed("app:v1"), r.PushImage("bad:v1")
	set := ruleSet(t, "match: {resources: {kinds: [Task]}}, verifyImages: [{imageReferences: ['*'], "+r.attestors()+"}], "+
		`imageExtractors: {Task: [{path: '/spec/steps/*', value: url, key: name, jmesPath: "trim_prefix(@, 'docker://')"}]}`)
	task := func(image registry.Image) *policy.Request {
		return policy.NewRequest(parseObject(t, "{apiVersion: x/v1, kind: Task, spec: {steps: [{name: build, url: 'docker://"+tagOf(image)+"'}]}}"))
	}
	decide(r.engine, set, task(good)).expectImage(t, "docker://"+good.String())
	decide(r.engine, set, task(bad)).expectRefused(t, "container build", "unsigned")
}

func TestG29_PullSecretsComeFromWhereTheyBelong(t *testing.T) {
	private := verifytest.NewRegistry(verifytest.RegistryOptions{Username: "u", Password: "p"})
	defer private.Close()
	r := newImageRig(t)
	image := private.PushImage("app:v1")
	private.Sign(image, r.signer, verifytest.Legacy, nil)
	r.engine.Namespace = "gate"
	for name, c := range map[string]struct {
		secretIn, entry, pod string
		global, edits        []string
		admitted             bool
	}{
		"the Pod's":                     {secretIn: "shop", pod: "imagePullSecrets: [{name: gone}, {name: pull}]", admitted: true},
		"its service account's":         {secretIn: "shop", pod: "serviceAccountName: puller", admitted: true},
		"the rule's":                    {secretIn: "gate", entry: "imageRegistryCredentials: {secrets: [pull]}, ", admitted: true},
		"the gate's":                    {secretIn: "gate", global: []string{"pull"}, admitted: true},
		"one that nobody names":         {secretIn: "shop"},
		"the gate's, named by a Pod":    {secretIn: "gate", pod: "imagePullSecrets: [{name: pull}]"},
		"the gate's, named by a Policy": {secretIn: "gate", entry: "imageRegistryCredentials: {secrets: [pull]}, ", global: []string{"pull"}, edits: inShop},
	} {
		r.cluster.objects, r.engine.PullSecrets = nil, c.global
		r.cluster.put(parseObject(t, "{kind: ServiceAccount, metadata: {namespace: shop, name: puller}, imagePullSecrets: [{name: pull}]}"))
		r.cluster.put(parseObject(t, fmt.Sprintf("{kind: Secret, metadata: {namespace: %s, name: pull}, data: {.dockerconfigjson: %s}}", c.secretIn, asJSON(private.DockerConfig()))))
		pod := workload(t, "Pod", "{containers: [{name: c, image: '"+tagOf(image)+"'}], "+c.pod+"}")
		if d := decide(r.engine, r.gate(c.entry+r.attestors(), c.edits...), policy.NewRequest(pod)); d.refused() == c.admitted {
			t.Errorf("%s: %s", name, d)
		}
	}
}
