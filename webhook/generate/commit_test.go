package generate

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/attestgate/attestgate/policy"
)

// An update must show in the object that it makes, and never in the one that a refusal leaves.
func FuzzChangesShowOnlyOnceStored(f *testing.F) {
	f.Add(`{"a":1}`, `{"a":2}`)
	f.Add(`{"a":{"b":[1],"c":"x"}}`, `{"a":{"b":[1,2]}}`)
	f.Add(`{"a":"x"}`, `{"a":{}}`)
	f.Add(`{}`, `{"a":{"b":null}}`)
	f.Add(`{"a":{"b":1}}`, `{"a":null}`)
	f.Fuzz(func(t *testing.T, before, after string) {
		var from, to policy.Object
		if json.Unmarshal([]byte(before), &from) != nil || json.Unmarshal([]byte(after), &to) != nil {
			return
		}
		if patch := changes(nil, nil, from, to); len(patch) > 0 && (!shows(to, patch) || shows(from, patch)) {
			t.Errorf("%v shows before: %t, after: %t", patch, shows(from, patch), shows(to, patch))
		}
	})
}

func TestALargeDeletedObjectKeepsItsMetadata(t *testing.T) {
	metadata := policy.Object{"name": "big", "uid": "1"}
	old := policy.Object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": strings.Repeat("x", 1<<20)}
	var record trigger
	name := record.describe(&policy.Request{Operation: admissionv1.Delete}, old, false)
	if name == "" || record.Old["data"] != nil || !reflect.DeepEqual(record.Old["metadata"], metadata) || old["data"] == nil {
		t.Errorf("name %q, metadata %v", name, record.Old["metadata"])
	}
}

func TestAReviewThatStorageContradictsIsNoTrigger(t *testing.T) {
	stored := policy.Object{"apiVersion": "v1", "kind": "Namespace", "metadata": policy.Object{"name": "shop", "uid": "1"}}
	for name, c := range map[string]struct {
		request policy.Request
		stored  policy.Object
	}{
		"creating what exists":       {policy.Request{Operation: admissionv1.Create, Object: stored}, stored},
		"updating to what it is":     {policy.Request{Operation: admissionv1.Update, Object: stored}, stored},
		"deleting what is not there": {policy.Request{Operation: admissionv1.Delete}, nil},
	} {
		if record := new(trigger).describe(&c.request, c.stored, true); record != "" {
			t.Errorf("%s was written down", name)
		}
	}
}
