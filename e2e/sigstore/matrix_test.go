//go:build e2e

// Package sigstore tests every way to sign, through the API server and beside cosign.
// The tests tagged sigstore run real Sigstore servers; see make test-sigstore.
package sigstore

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	alice      = "alice@example.com"
	workflow   = "https://github.com/example/app/.github/workflows/release.yml@refs/heads/main"
	builder    = "https://example.com/builder"
	provenance = "https://slsa.dev/provenance/v0.2"
)

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func asJSON(value any) string { return string(must(json.Marshal(value))) }

// trust is whom to trust, as flags and as a policy's attestor.
type trust struct {
	flags    []string
	attestor object
}

func keyTrust(t *testing.T, key string, logged bool) trust {
	return trust{
		[]string{"--key", harness.WriteFile(t, "key.pub", key), fmt.Sprint("--insecure-ignore-tlog=", !logged)},
		object{"keys": object{"publicKeys": key, "rekor": object{"ignoreTlog": !logged}}},
	}
}

func identityTrust(subject, issuer, repository string, logged bool) trust {
	flags := []string{"--certificate-identity", subject, "--certificate-oidc-issuer", issuer, fmt.Sprint("--insecure-ignore-tlog=", !logged)}
	keyless := object{"subject": subject, "issuer": issuer, "rekor": object{"ignoreTlog": !logged}}
	if repository != "" {
		flags = append(flags, "--certificate-github-workflow-repository", repository)
		keyless["additionalExtensions"] = object{"githubWorkflowRepository": repository}
	}
	return trust{flags, object{"keyless": keyless}}
}

// cell is one image of a matrix. It has a signature with env=prod, and provenance.
type cell struct {
	name, image string
	// reader is the cosign that reads its format.
	reader string
	flags  []string
	right  trust
	wrong  []trust
}

// newCell gives a cell the trust that its name calls for, as in "v3-keyless-ci-rekor1-tsa".
func newCell(t *testing.T, name, image, key, otherKey, issuers string) cell {
	c := cell{name: name, image: image, reader: map[string]string{"v2": "cosign2", "v3": "cosign3", "v31": "cosign3"}[strings.Split(name, "-")[0]]}
	logged := strings.Contains(name, "rekor")
	switch {
	case strings.Contains(name, "keyless-ci"):
		c.right = identityTrust(workflow, issuers+"/ci", "example/app", logged)
		c.wrong = []trust{identityTrust(workflow, issuers+"/ci", "example/other", logged)}
	case strings.Contains(name, "keyless"):
		c.right = identityTrust(alice, issuers+"/email", "", logged)
		c.wrong = []trust{identityTrust("bob@example.com", issuers+"/email", "", logged), identityTrust(alice, issuers+"/ci", "", logged)}
	default:
		c.right, c.wrong = keyTrust(t, key, logged), []trust{keyTrust(t, otherKey, logged)}
	}
	if strings.Contains(name, "tsa") {
		c.flags = []string{"--use-signed-timestamps"}
	}
	return c
}

type outcome struct {
	code           int
	stdout, stderr string
}

func run(t *testing.T, program string, env []string, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = &stdout, &stderr, slices.Concat(os.Environ(), []string{"HOME=" + t.TempDir()}, env)
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// documents returns the printed JSON values in one order, since cosign's varies. It leaves
// out the attestations that cosign 3 prints among signatures, which G8 says are none.
func (o outcome) documents() (texts []string) {
	for decoder := json.NewDecoder(strings.NewReader(o.stdout)); ; {
		var value any
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			slices.Sort(texts)
			return texts
		} else if err != nil {
			return []string{o.stdout}
		}
		claims, isList := value.([]any)
		if !isList {
			texts = append(texts, asJSON(value))
		}
		for _, claim := range claims {
			if kind := claim.(object)["critical"].(object)["type"]; kind == verify.SignaturePredicateType || kind == "cosign container image signature" {
				texts = append(texts, asJSON(claim))
			}
		}
	}
}

// roots is a trust root as one file, and as the variables that name its parts.
type roots struct {
	file      string
	variables []string
}

// agree runs a command in attestgate and in cosign, and wants one exit code and one JSON from both.
func (r roots) agree(t *testing.T, reader string, passes bool, args ...string) {
	t.Helper()
	env := r.variables
	// cosign 2 refuses a trusted root for the attestations that it keeps in tags.
	if reader != "cosign2" || args[0] == "verify" {
		args, env = append(slices.Clone(args), "--trusted-root", r.file), nil
	}
	ours, theirs := run(t, harness.Binary(), env, args...), run(t, harness.Tool(t, reader), env, args...)
	if ours.code != theirs.code || passes != (ours.code == 0) || !slices.Equal(ours.documents(), theirs.documents()) || passes && len(ours.documents()) == 0 {
		t.Errorf("%q should pass: %v\nattestgate: %+v\n%s: %+v", args, passes, ours, reader, theirs)
	}
}

func (r roots) checkCommandLine(t *testing.T, c cell) {
	for i, trust := range append([]trust{c.right}, c.wrong...) {
		flags := slices.Concat(c.flags, trust.flags, []string{c.image})
		r.agree(t, c.reader, i == 0, append([]string{"verify"}, flags...)...)
		r.agree(t, c.reader, i == 0, append([]string{"verify-attestation", "--type", "slsaprovenance"}, flags...)...)
		if i == 0 {
			r.agree(t, c.reader, false, append([]string{"verify", "-a", "env=test"}, flags...)...)
		}
	}
}

// imageRule demands a signature and provenance of the images in the Pods that have the rule's name.
func imageRule(name string, attestor object) object {
	attestors := []any{object{"entries": []any{attestor}}}
	return object{
		"name": name, "match": object{"any": []any{object{"resources": object{"kinds": []any{"Pod"}, "names": []any{name}}}}},
		"verifyImages": []any{object{
			"imageReferences": []any{"*"}, "failureAction": "Enforce", "attestors": attestors,
			"attestations": []any{object{"type": provenance, "attestors": attestors, "conditions": []any{object{"all": []any{
				object{"key": "{{ builder.id }}", "operator": "Equals", "value": builder},
			}}}}},
		}},
	}
}

func policyOf(rules ...any) string {
	return asJSON(object{"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": object{"name": "images"}, "spec": object{"background": false, "rules": rules}})
}

// admits returns an error unless a Pod would be stored with its one image pinned.
func admits(t *testing.T, cluster *harness.Cluster, manifest string) error {
	stored, err := cluster.Create(t, manifest, client.DryRunAll)
	if err != nil {
		return err
	}
	var pod corev1.Pod
	harness.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &pod))
	if image := pod.Spec.Containers[0].Image; !strings.Contains(image, ":v1@sha256:") {
		return fmt.Errorf("stored as %s", image)
	}
	return nil
}

// check runs each cell through the command line, and through the API server with a gate that has the given flags.
func (r roots) check(t *testing.T, cells []cell, gateFlags ...string) {
	t.Run("command line", func(t *testing.T) {
		for _, c := range cells {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				r.checkCommandLine(t, c)
			})
		}
	})
	t.Run("API server", func(t *testing.T) {
		cluster := harness.Shared(t)
		cluster.StartGate(t, gateFlags...)
		var rules []any
		for _, c := range cells {
			for i, trust := range append([]trust{c.right}, c.wrong...) {
				rules = append(rules, imageRule(fmt.Sprint(c.name, "-", i), trust.attestor))
			}
		}
		cluster.Install(t, policyOf(rules...))
		namespace := cluster.NewNamespace(t)
		for _, c := range cells {
			for i := range 1 + len(c.wrong) {
				err := admits(t, cluster, harness.Pod(namespace, fmt.Sprint(c.name, "-", i), c.image))
				if i > 0 {
					err = harness.Refused(err, string(verify.WrongSigner))
				}
				if err != nil {
					t.Errorf("%s, trust %d: %v", c.name, i, err)
				}
			}
		}
	})
}
