//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/verifytest"
)

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

func TestG4_EveryImageOfAPodIsVerifiedAndPinned(t *testing.T) {
	g := startGated(t)
	signed, unsigned := g.release("web:v1"), g.registry.PushImage("tools:v1")
	pod := func(init, volume string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: web}, spec: {containers: [{name: c0, image: %q}],
  initContainers: [{name: setup, image: %q}], volumes: [{name: model, image: {reference: %q}}]}}`, g.namespace, byTag(signed), init, volume)
	}
	_, err := g.Create(t, pod(byTag(unsigned), byTag(signed)))
	harness.Must(t, harness.Refused(err, "setup", ": unsigned"))
	_, err = g.Create(t, pod(byTag(signed), byTag(unsigned)))
	harness.Must(t, harness.Refused(err, "model", ": unsigned"))
	stored, err := g.Create(t, pod(byTag(signed), byTag(signed)))
	harness.Must(t, err)

	_, err = g.Kubectl(t, "", "-n", g.namespace, "debug", "web", "--container", "debugger", "--image", byTag(unsigned))
	harness.Must(t, harness.Refused(err, "debugger", ": unsigned"))
	_, err = g.Kubectl(t, "", "-n", g.namespace, "debug", "web", "--container", "debugger", "--image", byTag(signed))
	harness.Must(t, err)
	harness.Must(t, g.Client.Get(t.Context(), client.ObjectKeyFromObject(stored), stored))
	if spec := fmt.Sprint(stored.Object["spec"]); strings.Count(spec, signed.String()) != 4 {
		t.Errorf("want four pins in %s", spec)
	}
}

func TestG16_AChangedKeyTakesEffectAndSecretsAreReadByName(t *testing.T) {
	c := harness.Shared(t)
	watched, _ := c.Behind(t, func(_ http.ResponseWriter, r *http.Request) bool {
		// The gate lists only the Secrets that it wrote itself.
		query := r.URL.Query()
		own := strings.Contains(r.URL.Path, "/namespaces/attestgate/") &&
			(query.Get("fieldSelector") == "metadata.name=attestgate-tls" || strings.HasPrefix(query.Get("labelSelector"), "attestgate.io/"))
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/secrets") && !own {
			t.Errorf("the gate asked for %s", r.URL)
		}
		return false
	})
	g := startGatedIn(t, watched)
	image := g.release("web:v1").String()
	harness.Must(t, askPod(t, c, g.namespace, "web", image))

	secret := c.Apply(t, keySecret(harness.Namespace, verifytest.NewKeySigner().PublicKey()))[0]
	harness.Eventually(t, func() error { return harness.Refused(askPod(t, c, g.namespace, "web", image), ": wrong signer") })
	harness.Must(t, c.Client.Delete(t.Context(), secret))
	harness.Eventually(t, func() error { return harness.Refused(askPod(t, c, g.namespace, "web", image), "release-key") })
}

func TestG29_TheGatesOwnPullSecretOpensAPrivateRegistry(t *testing.T) {
	g := startGated(t, "--image-pull-secrets", "login")
	g.registry = harness.NewRegistry(t, verifytest.RegistryOptions{Username: "gate", Password: "made-up"})
	image := byTag(g.release("web:v1"))
	harness.Must(t, harness.Refused(askPod(t, g.Cluster, g.namespace, "web", image), ": could not check"))
	g.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: attestgate, name: login},
  type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: %q}}`, g.registry.DockerConfig()))
	harness.Eventually(t, func() error { return askPod(t, g.Cluster, g.namespace, "web", image) })
}

func TestG30_OldWorkloadsCanBeWoundDown(t *testing.T) {
	c := harness.Shared(t)
	g := startGatedIn(t, c)
	g.namespace = c.NewNamespace(t)
	old := byTag(g.registry.PushImage("old:v1"))
	stored := c.Apply(t, workload("Deployment", g.namespace, "old", old)+"\n---\n"+harness.Pod(g.namespace, "old", old))
	deployment, pod := stored[0], stored[1]
	patch := func(object *unstructured.Unstructured, text string) error {
		return c.Client.Patch(t.Context(), object, mergePatch(text))
	}
	harness.Must(t, patch(deployment, `{"spec": {"replicas": 3}}`))
	harness.Must(t, patch(pod, `{"metadata": {"finalizers": ["example.test/hold"]}}`))
	c.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+g.namespace+", labels: {tendtech.io/app: shop}}}")
	c.Install(t, enforcing("team", "kinds: [Pod]", strings.Replace(needsTeam, "{message", "{allowExistingViolations: false, message", 1)))

	g.registry.Requests()
	harness.Must(t, patch(deployment, `{"spec": {"replicas": 2}}`))
	harness.Must(t, harness.Refused(patch(deployment, `{"spec": {"replicas": 4}}`), "needs a team"))
	harness.Must(t, c.Client.Delete(t.Context(), pod))
	harness.Must(t, harness.Refused(patch(pod, `{"metadata": {"finalizers": null, "labels": {"more": "too"}}}`), "needs a team"))
	harness.Must(t, patch(pod, `{"metadata": {"finalizers": null}}`))
	if requests := g.registry.Requests(); len(requests) > 0 {
		t.Errorf("winding down asked the registry: %v", requests)
	}

	harness.Must(t, harness.Refused(askPod(t, c, g.namespace, "replacement", old), ": unsigned"))
	_, err := c.Kubectl(t, "", "-n", g.namespace, "set", "image", "deployment/old", "c0="+byTag(g.registry.PushImage("old:v2")))
	harness.Must(t, harness.Refused(err, ": unsigned"))
	harness.Must(t, c.Client.Delete(t.Context(), deployment))
}

func TestG31_PinningIsMinimalAndRepeatable(t *testing.T) {
	for _, podsOnly := range []bool{false, true} {
		t.Run(fmt.Sprint("pin-pods-only=", podsOnly), func(t *testing.T) {
			g := startGated(t, fmt.Sprint("--pin-pods-only=", podsOnly))
			first, second := g.release("web:v1"), g.release("web:v2")
			manifest := strings.Replace(workload("Deployment", g.namespace, "web", byTag(first)), "spec: {", "spec: {strategy: {type: Recreate}, ", 1)
			deployment := g.Apply(t, manifest)[0]
			if want := map[bool]string{false: first.String(), true: byTag(first)}[podsOnly]; imageOf(deployment) != want {
				t.Fatalf("stored %s, want %s", imageOf(deployment), want)
			}
			g.StartControllers(t, "deployment", "replicaset")
			kubectl := func(stdin string, args ...string) {
				t.Helper()
				_, err := g.Kubectl(t, stdin, append([]string{"-n", g.namespace}, args...)...)
				harness.Must(t, err)
			}
			runs := func(image string, replicaSets int) {
				t.Helper()
				harness.Eventually(t, func() error {
					pods, sets := corev1.PodList{}, appsv1.ReplicaSetList{}
					harness.Must(t, g.Client.List(t.Context(), &pods, client.InNamespace(g.namespace)))
					harness.Must(t, g.Client.List(t.Context(), &sets, client.InNamespace(g.namespace)))
					if len(sets.Items) > replicaSets {
						t.Fatalf("%d ReplicaSets, want %d", len(sets.Items), replicaSets)
					}
					if len(pods.Items) != 1 || pods.Items[0].Spec.Containers[0].Image != image {
						return fmt.Errorf("%d Pods, want one of %s", len(pods.Items), image)
					}
					return nil
				})
			}
			runs(first.String(), 1)
			kubectl("---\n"+manifest, "replace", "-f", "-")
			runs(first.String(), 1)
			kubectl("", "set", "image", "deployment/web", "c0="+byTag(second))
			runs(second.String(), 2)
			kubectl("", "rollout", "undo", "deployment/web")
			runs(first.String(), 2)

			_, err := g.Create(t, workload("Deployment", g.namespace, "unsigned", byTag(g.registry.PushImage("web:v3"))))
			harness.Must(t, harness.Refused(err, ": unsigned"))
			harness.Must(t, g.Client.Delete(t.Context(), deployment))
		})
	}
}
