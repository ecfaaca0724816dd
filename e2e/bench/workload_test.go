//go:build bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
	"github.com/attestgate/attestgate/verify/registry"
)

// placeholder stands in names and uids for the number of the admission.
const placeholder = "zzzzzzzzzzzz"

// workload is an AdmissionReview, and the answer that it must get.
type workload struct {
	kind string
	// head is the review up to the object.
	head, object []byte
	allowed      bool
	pinned       []string
}

// newWorkload returns a dry-run CREATE of an object.
func newWorkload(o object, allowed bool, pinned ...string) *workload {
	metadata := at(o, "metadata")
	metadata["namespace"], metadata["name"], metadata["uid"] = namespace, "web-"+placeholder, "11111111-1111-4111-8111-"+placeholder
	w := &workload{kind: o["kind"].(string), object: encode(o), allowed: allowed, pinned: pinned}
	return w.as("CREATE", true, []byte("null"))
}

// as returns the workload in another kind of request.
func (w workload) as(operation string, dryRun bool, old []byte) *workload {
	group := map[string]string{"Deployment": "apps"}[w.kind]
	kind, resource := object{"group": group, "version": "v1", "kind": w.kind}, object{"group": group, "version": "v1", "resource": strings.ToLower(w.kind) + "s"}
	request := encode(object{
		"uid": "22222222-2222-4222-8222-" + placeholder, "name": "web-" + placeholder, "namespace": namespace, "operation": operation, "dryRun": dryRun,
		"kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
		"userInfo": object{"username": "ann", "groups": []string{"developers", "system:authenticated"}},
		"options":  object{"apiVersion": "meta.k8s.io/v1", "kind": operation[:1] + strings.ToLower(operation[1:]) + "Options", "fieldManager": "kubectl-create"},
	})
	w.head = fmt.Appendf(nil, `{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":%s,"oldObject":%s,"object":`, request[:len(request)-1], old)
	return &w
}

// The postures of a workload. Only a hardened one meets the restricted Pod Security Standard.
const (
	hardened = iota
	ordinary
	usingHost
)

// generator makes varied manifests.
type generator struct {
	*rand.Rand
	// images, if set, are drawn from and written by reference. All else is in no registry.
	images    []registry.Image
	reference func(registry.Image) string
	// size multiplies the number of containers.
	size int
	// alwaysHardened is for cases in which only the images may matter.
	alwaysHardened bool
}

func pick[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

// workloads returns n of them, half Pods and half Deployments, as the API server would send them.
func (b *bench) workloads(t *testing.T, g generator, n int) (workloads []*workload) {
	for i := range n {
		manifest, posture, pinned := g.manifest(i)
		workloads = append(workloads, newWorkload(b.withDefaults(t, manifest), posture == hardened, pinned...))
	}
	return workloads
}

// withDefaults has the API server fill in defaults and managedFields, in a namespace that no gate judges.
func (b *bench) withDefaults(t *testing.T, manifest object) object {
	key := string(encode(manifest))
	if b.defaulted[key] == nil {
		o := &unstructured.Unstructured{Object: clone(manifest)}
		o.SetNamespace(harness.Namespace)
		harness.Must(t, b.gates[0].cluster.Client.Create(t.Context(), o, client.DryRunAll, client.FieldOwner("kubectl-create")))
		b.defaulted[key] = o.Object
	}
	return clone(b.defaulted[key])
}

func (g generator) manifest(i int) (manifest object, posture int, pinned []string) {
	if roll := g.IntN(100); !g.alwaysHardened && roll >= 85 {
		posture = usingHost
	} else if !g.alwaysHardened && roll >= 45 {
		posture = ordinary
	}
	app := pick(g.Rand, "cart", "search", "billing", "mail", "stock", "login")
	var containers []object
	for c := range pick(g.Rand, 1, 1, 1, 1, 1, 1, 2, 2, 3, 4) * max(g.size, 1) {
		image := fmt.Sprintf("registry.example.com/%s/part-%d:1.%d.%d", app, c, g.IntN(30), g.IntN(10))
		if g.images != nil {
			drawn := pick(g.Rand, g.images...)
			image, pinned = g.reference(drawn), append(pinned, pinnedAs(g.reference(drawn), drawn))
		}
		containers = append(containers, g.container(c, image, posture))
	}
	volumes := []object{{"name": "config", "configMap": object{"name": app}}, {"name": "scratch", "emptyDir": object{}}}
	spec := object{"containers": containers, "volumes": volumes, "serviceAccountName": app}
	switch posture {
	case hardened:
		spec["securityContext"] = object{"runAsNonRoot": true, "runAsUser": 1000 + g.IntN(9000), "seccompProfile": object{"type": "RuntimeDefault"}}
	case usingHost:
		spec[pick(g.Rand, "hostNetwork", "hostPID", "hostIPC")] = true
		spec["volumes"] = append(volumes, object{"name": "logs", "hostPath": object{"path": "/var/log"}})
	}
	labels := object{"app.kubernetes.io/name": app, "app.kubernetes.io/version": fmt.Sprint("1.", g.IntN(30)), "team": pick(g.Rand, "red", "green", "blue")}
	metadata := object{"namespace": namespace, "name": fmt.Sprint(app, "-", i), "labels": labels, "annotations": object{"prometheus.io/scrape": "true"}}
	if i%2 == 0 {
		return object{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, posture, pinned
	}
	return object{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": object{
		"replicas": 1 + g.IntN(5), "selector": object{"matchLabels": labels}, "template": object{"metadata": object{"labels": labels}, "spec": spec},
	}}, posture, pinned
}

func (g generator) container(i int, image string, posture int) object {
	port := 8000 + i
	var env []object
	for e := range 2 + g.IntN(7) {
		env = append(env, object{"name": fmt.Sprint("SETTING_", e), "value": fmt.Sprintf("%x", g.Uint64())})
	}
	container := object{
		"name": fmt.Sprint("part-", i), "image": image, "env": env, "args": []string{fmt.Sprint("--port=", port), "--log-level=info"},
		"ports":        []object{{"name": fmt.Sprint("http-", i), "containerPort": port}},
		"resources":    object{"requests": object{"cpu": fmt.Sprint(50+g.IntN(400), "m"), "memory": "64Mi"}, "limits": object{"memory": "256Mi"}},
		"volumeMounts": []object{{"name": "config", "mountPath": "/etc/app", "readOnly": true}, {"name": "scratch", "mountPath": "/tmp"}},
	}
	if g.IntN(3) > 0 {
		container["readinessProbe"] = object{"httpGet": object{"path": "/ready", "port": port}}
	}
	switch {
	case posture == hardened:
		capabilities := object{"drop": []string{"ALL"}}
		if g.IntN(5) == 0 {
			capabilities["add"] = []string{"NET_BIND_SERVICE"}
		}
		container["securityContext"] = object{"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": capabilities}
	case posture == usingHost:
		container["securityContext"] = pick(g.Rand, object{"privileged": true}, object{"runAsUser": 0}, object{"capabilities": object{"add": []string{"NET_ADMIN", "SYS_TIME"}}})
	case g.IntN(3) == 0:
		container["securityContext"] = object{"runAsNonRoot": true}
	}
	return container
}

// simplePod returns a small, hardened Pod.
func simplePod(images ...string) object {
	var containers []object
	for i, image := range images {
		containers = append(containers, object{"name": fmt.Sprint("part-", i), "image": image,
			"securityContext": object{"allowPrivilegeEscalation": false, "capabilities": object{"drop": []string{"ALL"}}}})
	}
	return object{"apiVersion": "v1", "kind": "Pod", "metadata": object{"labels": object{"team": "red"}}, "spec": object{
		"containers": containers, "securityContext": object{"runAsNonRoot": true, "seccompProfile": object{"type": "RuntimeDefault"}},
	}}
}

// podOf returns a Pod that names the images by tag, and must be admitted with them pinned.
func podOf(images ...registry.Image) *workload {
	var tags, pinned []string
	for _, image := range images {
		tags, pinned = append(tags, byTag(image)), append(pinned, pinnedAs(byTag(image), image))
	}
	return newWorkload(simplePod(tags...), true, pinned...)
}

// refusedPod returns a Pod that must be refused for its image.
func refusedPod(image registry.Image) *workload { return newWorkload(simplePod(byTag(image)), false) }

func byTag(image registry.Image) string { return image.Registry + "/" + image.Path + ":" + image.Tag }

func byDigest(image registry.Image) string {
	return image.Registry + "/" + image.Path + "@" + image.Digest
}

func pinnedAs(reference string, image registry.Image) string {
	name, _, _ := strings.Cut(reference, "@")
	return name + "@" + image.Digest
}
