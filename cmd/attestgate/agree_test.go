package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/verifytest"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/webhooktest"
)

// shop makes random policies and workloads over a registry of its own.
type shop struct {
	*verifytest.Registry
	*testing.T
	random           *rand.Rand
	signed, unsigned []string
	imageRule        string
}

func newShop(t *testing.T, seed uint64) *shop {
	s := &shop{Registry: verifytest.NewRegistry(verifytest.RegistryOptions{}), T: t, random: rand.New(rand.NewPCG(seed, 1))}
	t.Cleanup(s.Close)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	signer := verifytest.NewKeySigner()
	for _, format := range []verifytest.Format{verifytest.Legacy, verifytest.Bundle} {
		image := s.PushImage("app:" + format.String())
		s.Sign(image, signer, format, nil)
		s.signed = append(s.signed, image.WithDigest("").String(), image.String())
	}
	s.unsigned = []string{s.PushImage("app:latest").WithDigest("").String()}
	s.imageRule = fmt.Sprintf("verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keys: {publicKeys: %q, rekor: {ignoreTlog: true}}}]}]}]", signer.PublicKey())
	return s
}

func (s *shop) pick(choices ...string) string { return choices[s.random.IntN(len(choices))] }

func (s *shop) must(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func (s *shop) policy(name, action, match, rule string) string {
	return fmt.Sprintf(`{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: %s}, spec: {validationFailureAction: %s,
  rules: [{name: r, match: {any: [{resources: {kinds: [Pod], %s}}]}, %s}]}}`, name, action, match, rule)
}

func (s *shop) workload(images []string) string {
	var containers []string
	for i := range 1 + s.random.IntN(3) {
		containers = append(containers, fmt.Sprintf("{name: c%d, image: %q, %s}", i, s.pick(images...),
			s.pick("", "resources: {limits: {memory: 2Gi}}", "securityContext: {privileged: true}", "ports: [{containerPort: 80}]")))
	}
	pod := "metadata: {name: web, namespace: shop, labels: {" + s.pick("app: web", "team: a", "team: b, tier: 'no'") + "}}, spec: {containers: [" + strings.Join(containers, ", ") + "]}"
	const metadata = "metadata: {name: web, namespace: shop}, "
	return s.pick("{apiVersion: v1, kind: Pod, "+pod+"}",
		"{apiVersion: apps/v1, kind: Deployment, "+metadata+"spec: {replicas: 2, template: {"+pod+"}}}",
		"{apiVersion: batch/v1, kind: CronJob, "+metadata+"spec: {jobTemplate: {spec: {template: {"+pod+"}}}}}")
}

func (s *shop) write(dir, name, text string) string {
	path := filepath.Join(dir, name)
	s.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s *shop) run(args ...string) (stdout string, err error) {
	var out, log bytes.Buffer
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&log)
	if err = root.ExecuteContext(s.Context()); err != nil {
		err = fmt.Errorf("%w\n%s", err, &log)
	}
	return out.String(), err
}

func TestTheCommandLineAndTheWebhookAgree(t *testing.T) {
	s, dir := newShop(t, 1), t.TempDir()
	rules := []string{
		s.imageRule, s.imageRule,
		"mutate: {patchStrategicMerge: {metadata: {labels: {+(team): '{{ request.namespace }}'}}}}",
		"mutate: {foreach: [{list: request.object.spec.containers, patchStrategicMerge: {spec: {containers: [{name: '{{ element.name }}', resources: {limits: {+(memory): 1Gi}}}]}}}]}",
		"mutate: {patchesJson6902: '[{op: add, path: /spec/priority, value: 1000000}]'}",
		"validate: {pattern: {metadata: {labels: {team: '?*'}}}}",
		"validate: {pattern: {spec: {containers: [{resources: {limits: {memory: '<=1Gi'}}}]}}}",
		"validate: {podSecurity: {level: baseline, version: latest}}",
		"validate: {cel: {expressions: [{expression: 'object.spec.containers.size() < 3'}]}}",
		"validate: {deny: {conditions: {any: [{key: latest, operator: AnyIn, value: '{{ images.containers.*.tag }}'}]}}}",
	}
	verifier, err := verify.New(verify.Options{Registry: s.Options()})
	s.must(err)
	refused, changed := 0, 0
	for range 150 {
		var manifests []string
		var policies []*policy.Policy
		for i := range 1 + s.random.IntN(4) {
			manifest := s.policy(fmt.Sprint("p", i), s.pick("Enforce", "Enforce", "Audit"), s.pick("", "", "namespaces: [sh*]", "selector: {matchLabels: {team: a}}"), s.pick(rules...))
			var object policy.Object
			s.must(yaml.Unmarshal([]byte(manifest), &object))
			compiled, err := cluster.CompilePolicy(object)
			s.must(err)
			manifests, policies = append(manifests, manifest), append(policies, compiled)
		}
		object, set := s.workload(append(s.unsigned, s.signed...)), policy.NewSet(policies, nil)
		written := strings.Join(manifests, "\n---\n")
		gate := webhooktest.Admit(&webhook.Handler{Engine: &policy.Engine{Verifier: verifier}, Policies: func() *policy.Set { return set }}, webhooktest.NewRequest(object))

		saved := filepath.Join(dir, "out.yaml")
		report, err := s.run("apply", s.write(dir, "p.yaml", written), "-r", s.write(dir, "r.yaml", object), "--audit-warn", "--output-format", "json", "-o", saved)
		var results struct {
			Results []struct{ Policy, Rule, Result string }
		}
		if json.Unmarshal([]byte(report), &results) != nil || (err != nil) != (gate.Denial != "") {
			t.Fatalf("%s\non %s\napply: %v\n%s\nwebhook: %q", written, object, err, report, gate.Denial)
		}
		for _, r := range results.Results {
			if strings.Contains(gate.Denial, "\n"+r.Policy+":\n  "+r.Rule+": ") != (r.Result == "fail" || r.Result == "error") {
				t.Fatalf("%s\non %s\napply: %+v\nwebhook: %q", written, object, r, gate.Denial)
			}
		}
		documents, err := offline.Read(t.Context(), saved)
		s.must(err)
		if admitted, _ := policy.Decode(gate.Object); !reflect.DeepEqual(documents[0].Object, admitted) {
			t.Fatalf("%s\non %s\napply: %v\nwebhook: %v", written, object, documents[0].Object, admitted)
		}
		refused, changed = refused+min(1, len(gate.Denial)), changed+min(1, len(gate.Patch))
	}
	if refused < 20 || refused > 130 || changed < 20 {
		t.Errorf("of 150 objects, %d were refused and %d changed", refused, changed)
	}
}

func TestG31_PinAppendsDigestsAndASecondRunChangesNothing(t *testing.T) {
	s, dir := newShop(t, 2), t.TempDir()
	gate := s.write(dir, "gate.yaml", s.policy("gate", "Enforce", "", s.imageRule))
	pinned := strings.NewReplacer(s.signed[1], s.signed[1], s.signed[3], s.signed[3], s.signed[0], s.signed[1], s.signed[2], s.signed[3])
	for range 30 {
		var text string
		for range 1 + s.random.IntN(3) {
			flow := s.workload(s.signed)
			var object any
			s.must(yaml.Unmarshal([]byte(flow), &object))
			block, _ := yaml.Marshal(object)
			indented, _ := json.MarshalIndent(object, "", "  ")
			text += s.pick("---\n", "--- # next\n", "---\n---\n") + s.pick(flow, string(block), string(indented)) + "\n"
		}
		text = s.pick("", "\ufeff") + strings.ReplaceAll(text, "\n", s.pick("\n", "\r\n"))
		file := s.write(dir, "app.yaml", text)
		for _, extra := range []string{"--check=false", "--check=false", "--check"} {
			_, err := s.run("pin", "--policy", gate, extra, file)
			if got, _ := os.ReadFile(file); err != nil || string(got) != pinned.Replace(text) {
				t.Fatalf("%q became %q: %v", text, got, err)
			}
		}
	}
}
