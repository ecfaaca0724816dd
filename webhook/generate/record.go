package generate

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/internal/work"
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
	// Changes are what an update would make, and Parent is the state of what a subresource would change.
	// Confirmed is set once the request is known to have taken effect.
	Changes   []change `json:",omitempty"`
	Parent    string   `json:",omitempty"`
	Confirmed bool     `json:",omitempty"`
}

// task is one rule's share of a trigger.
type task struct {
	ruleName
	// Claim only takes up what the rule made before. Adopt counts what Kyverno made for it.
	Claim bool `json:",omitempty"`
	Adopt bool `json:",omitempty"`
	// Patched are the targets that are done, each with its subresource, which a second try must not change twice.
	Patched []types.UID `json:",omitempty"`
	// from is the binding of a rule that is gone, whose objects this one may inherit.
	from *binding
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

func bindingName(r ruleName, trigger types.UID) string { return bindingPrefix + work.Sum(r, trigger) }

// made is one object of a binding. It has a UID once it is the gate's.
type made struct {
	corev1.ObjectReference
	// Source is what it is a clone of.
	Source corev1.ObjectReference `json:",omitzero"`
	// Want is the Sum of what was last written, Have that of what was stored, and Annotations are the rule's.
	Want, Have  string   `json:",omitempty"`
	Annotations []string `json:",omitempty"`
}

// load reads a record. Its Secret has no UID if there is none, and is nil if that could not be found out.
func (g *Generator) load(ctx context.Context, name string, record any) (*corev1.Secret, error) {
	secret, err := work.Get[corev1.Secret](ctx, g.secrets, name)
	if err != nil {
		return nil, err
	} else if secret == nil {
		return newSecret(name), nil
	}
	if err := json.Unmarshal(secret.Data[dataKey], record); err != nil {
		return secret, fmt.Errorf("the Secret %s cannot be read, so restore or delete it: %w", name, err)
	}
	return secret, nil
}

func newSecret(name string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: recordLabel}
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
	next := *secret
	next.Data = map[string][]byte{dataKey: text}
	return g.secrets.Save(ctx, &next, secret)
}

// overwrite writes a record whatever it held.
func (g *Generator) overwrite(ctx context.Context, name string, record any) error {
	return retry.OnError(retry.DefaultRetry, work.Raced, func() error {
		secret, err := g.load(ctx, name, new(any))
		if secret == nil {
			return err
		}
		return g.save(ctx, secret, record)
	})
}

func (g *Generator) remove(ctx context.Context, secret *corev1.Secret) error {
	return g.secrets.Delete(ctx, secret.Name, metav1.Preconditions{ResourceVersion: &secret.ResourceVersion})
}
