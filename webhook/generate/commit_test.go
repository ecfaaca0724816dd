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
		if patch := changes(from, to); len(patch) > 0 && (!shows(to, patch) || shows(from, patch)) {
			t.Errorf("%v shows before: %t, after: %t", patch, shows(from, patch), shows(to, patch))
		}
	})
}

func TestALargeDeletedObjectKeepsItsMetadata(t *testing.T) {
	metadata := policy.Object{"name": "big", "uid": "1"}
	old := policy.Object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": strings.Repeat("x", 1<<20)}
	var record trigger
	name, err := record.describe(&policy.Request{Operation: admissionv1.Delete, OldObject: func() (policy.Object, error) { return old, nil }}, false)
	if name == "" || err != nil || record.Old["data"] != nil || !reflect.DeepEqual(record.Old["metadata"], metadata) || old["data"] == nil {
		t.Errorf("name %q, error %v, metadata %v", name, err, record.Old["metadata"])
	}
}
