package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Objects parses YAML documents.
func Objects(t testing.TB, manifests string) (objects []*unstructured.Unstructured) {
	t.Helper()
	// The marker keeps a document in flow style from being taken for JSON.
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader("---\n" + manifests))
	for {
		var document runtime.RawExtension
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		Must(t, err)
		if len(document.Raw) > 0 {
			object := &unstructured.Unstructured{}
			Must(t, object.UnmarshalJSON(document.Raw))
			objects = append(objects, object)
		}
	}
}

// Create creates one object and returns it as stored. Pass client.DryRunAll to only ask.
func (c *Cluster) Create(t testing.TB, manifest string, opts ...client.CreateOption) (*unstructured.Unstructured, error) {
	t.Helper()
	object := Objects(t, manifest)[0]
	return object, c.Client.Create(context.Background(), object, opts...)
}

// TryApply applies YAML documents on the server, up to the first error, and returns them as stored.
func (c *Cluster) TryApply(t testing.TB, manifests string) ([]*unstructured.Unstructured, error) {
	t.Helper()
	objects := Objects(t, manifests)
	for _, object := range objects {
		err := c.Client.Apply(context.Background(), client.ApplyConfigurationFromUnstructured(object),
			client.FieldOwner("e2e"), client.ForceOwnership)
		if err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// Apply is TryApply that must succeed. It waits until the CRDs among the documents are served.
func (c *Cluster) Apply(t testing.TB, manifests string) []*unstructured.Unstructured {
	t.Helper()
	objects, err := c.TryApply(t, manifests)
	Must(t, err)
	for _, object := range objects {
		if object.GetKind() == "CustomResourceDefinition" {
			c.WaitFor(t, object, "Established", metav1.ConditionTrue)
		}
	}
	return objects
}

// Install is Apply that waits until the policies among the documents are Ready.
func (c *Cluster) Install(t testing.TB, manifests string) []*unstructured.Unstructured {
	t.Helper()
	objects := c.Apply(t, manifests)
	for _, object := range objects {
		if kind := object.GetKind(); kind == "ClusterPolicy" || kind == "Policy" {
			c.WaitFor(t, object, "Ready", metav1.ConditionTrue)
		}
	}
	return objects
}

// WaitFor reads an object until its present generation has a condition, and returns the condition's message.
func (c *Cluster) WaitFor(t testing.TB, object *unstructured.Unstructured, condition string, status metav1.ConditionStatus) (message string) {
	t.Helper()
	Eventually(t, func() error {
		var stored struct {
			Status struct {
				Conditions []metav1.Condition `json:"conditions"`
			} `json:"status"`
		}
		Must(t, c.Client.Get(context.Background(), client.ObjectKeyFromObject(object), object))
		Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &stored))
		found := meta.FindStatusCondition(stored.Status.Conditions, condition)
		if found == nil || found.Status != status || found.ObservedGeneration != 0 && found.ObservedGeneration != object.GetGeneration() {
			return fmt.Errorf("%s %s is not %s=%s: %v", object.GetKind(), object.GetName(), condition, status, found)
		}
		message = found.Message
		return nil
	})
	return message
}

// NewNamespace creates a namespace with a new name, and returns the name. Labels are written "key=value".
func (c *Cluster) NewNamespace(t testing.TB, labels ...string) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "ns-", Labels: map[string]string{}}}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		namespace.Labels[key] = value
	}
	Must(t, c.Client.Create(context.Background(), namespace))
	return namespace.Name
}

// Pod returns the manifest of a Pod whose containers are named c0, c1 and so on.
func Pod(namespace, name string, images ...string) string {
	containers := make([]string, len(images))
	for i, image := range images {
		containers[i] = fmt.Sprintf("{name: c%d, image: %q}", i, image)
	}
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s}, spec: {containers: [%s]}}",
		namespace, name, strings.Join(containers, ", "))
}

func (c *Cluster) reset(t testing.TB) {
	ctx := context.Background()
	for _, object := range Objects(t, `
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration}
---
{apiVersion: v1, kind: Secret, metadata: {namespace: attestgate}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: attestgate}}
---
{apiVersion: kyverno.io/v1, kind: ClusterPolicy}
---
{apiVersion: kyverno.io/v1, kind: Policy}
---
{apiVersion: kyverno.io/v2, kind: PolicyException}`) {
		list := &unstructured.UnstructuredList{Object: object.Object}
		Must(t, c.Client.List(ctx, list, client.InNamespace(object.GetNamespace())))
		for _, item := range list.Items {
			Must(t, client.IgnoreNotFound(c.Client.Delete(ctx, &item)))
		}
	}
}
