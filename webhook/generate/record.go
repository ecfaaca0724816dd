package generate

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/policy"
)

// Records are Secrets, because a request may hold one.
const (
	recordLabel                  = "attestgate.io/record"
	triggerPrefix, bindingPrefix = "attestgate-trigger-", "attestgate-generated-"
	dataKey                      = "record.json"
)

// cause is what an object cannot tell of the request that made it a trigger.
type cause struct {
	// Trigger has no UID if the request was for a subresource of another kind.
	Trigger     corev1.ObjectReference
	Operation   admissionv1.Operation
	Resource    schema.GroupVersionResource
	SubResource string `json:",omitempty"`
	// Scan marks an existing object, for which nobody sent a request.
	Scan     bool                      `json:",omitempty"`
	FromGate bool                      `json:",omitempty"`
	User     authenticationv1.UserInfo `json:",omitzero"`
	Roles    [2][]string               `json:",omitzero"`
	Options  json.RawMessage           `json:",omitempty"`
	// Object is kept only if it cannot be read later, and Old only for a deletion or a rule that reads it.
	Object policy.Object `json:",omitempty"`
	Old    policy.Object `json:",omitempty"`
}

// lasts reports whether the trigger is an object that can be read and followed.
func (c *cause) lasts() bool { return c.Object == nil && c.Operation != admissionv1.Delete }

// request rebuilds the request, for the trigger as it is now.
func (c *cause) request(object policy.Object) *policy.Request {
	request := &policy.Request{
		Operation: c.Operation, Kind: c.Trigger.GroupVersionKind(), ParentKind: c.Trigger.GroupVersionKind(), Resource: c.Resource, SubResource: c.SubResource,
		Namespace: c.Trigger.Namespace, Name: c.Trigger.Name, User: c.User, Options: c.Options, Object: object,
		OldObject: func() (policy.Object, error) { return c.Old, nil },
		// Whether the policy takes part in admission was settled then.
		Source: policy.Offline,
	}
	if c.Scan {
		request.Source = policy.Scan
	}
	if c.Object != nil {
		request.Object, request.Kind = c.Object, policy.NewRequest(c.Object).Kind
	}
	if request.Kind.GroupKind() == (schema.GroupKind{Kind: "Namespace"}) {
		request.Namespace = request.Name // as the API server sends it
	}
	return request
}

// trigger is the record of a request that has yet to be served. It is deleted then.
type trigger struct {
	cause
	Tasks []task
	At    time.Time `json:",omitzero"`
	// Changes are what an update would make. Confirmed is set once the request is known to have taken effect.
	Changes   []change `json:",omitempty"`
	Confirmed bool     `json:",omitempty"`
}

// task is one rule's share of a trigger.
type task struct {
	ruleName
	// Claim only takes up what the rule made before. Adopt counts what Kyverno made for it.
	Claim bool `json:",omitempty"`
	Adopt bool `json:",omitempty"`
	// Patched are the targets that are done, which a second try must not change twice.
	Patched []types.UID `json:",omitempty"`
}

// binding is the record of what a synchronized rule keeps for one trigger. It lives as long as both do.
type binding struct {
	cause
	ruleName
	Objects []made
	// Orphan leaves the objects in place when the rule goes, as clones always are.
	Orphan bool `json:",omitempty"`
	// Inputs is the Sum of all that the objects were last made from.
	Inputs string `json:",omitempty"`
}

// made is one object of a binding. It has a UID once it is the gate's.
type made struct {
	corev1.ObjectReference
	// Source is what it is a clone of.
	Source corev1.ObjectReference `json:",omitzero"`
	// Want is the Sum of what was last written, Have that of what was stored, and Annotations are the rule's.
	Want, Have  string   `json:",omitempty"`
	Annotations []string `json:",omitempty"`
}

// load reads a record. Its Secret has no UID if there is none.
func (g *Generator) load(ctx context.Context, name string, record any) (*corev1.Secret, error) {
	secret := g.newSecret(name)
	if err := g.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret); err != nil {
		return secret, client.IgnoreNotFound(err)
	}
	err := json.Unmarshal(secret.Data[dataKey], record)
	if err != nil {
		slog.Error("a record cannot be read: delete its Secret", "name", name)
	}
	return secret, err
}

func (g *Generator) newSecret(name string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: name}, Type: recordLabel}
	if name != ledgerName {
		secret.Labels = map[string]string{recordLabel: "true"}
	}
	return secret
}

// save writes a record if it changed. It fails if someone else wrote it since it was loaded.
func (g *Generator) save(ctx context.Context, secret *corev1.Secret, record any) error {
	text, err := json.Marshal(record)
	if err != nil || string(text) == string(secret.Data[dataKey]) {
		return err
	}
	if secret.Data = map[string][]byte{dataKey: text}; secret.UID == "" {
		return g.Client.Create(ctx, secret)
	}
	return g.Client.Update(ctx, secret)
}

func (g *Generator) remove(ctx context.Context, secret *corev1.Secret) error {
	return client.IgnoreNotFound(g.Client.Delete(ctx, secret, client.Preconditions{ResourceVersion: &secret.ResourceVersion}))
}
