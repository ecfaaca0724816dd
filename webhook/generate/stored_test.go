package generate

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

func TestStoredRecordsOpenWhole(t *testing.T) {
	_, term := openStored(t)
	records := map[string]any{ledgerName: &progress{}}
	for name := range term.records.All() {
		if records[name.Name] = (&binding{}); strings.HasPrefix(name.Name, triggerPrefix) {
			records[name.Name] = &trigger{}
		}
	}
	if len(records) != 5 {
		t.Fatalf("found %d records", len(records))
	}
	for name, record := range records {
		secret, err := term.load(t.Context(), name, record)
		must(t, err)
		if again, _ := json.Marshal(record); string(again) != string(secret.Data[dataKey]) {
			t.Errorf("%s was stored as\n%s\nand opens as\n%s", name, secret.Data[dataKey], again)
		}
		if b, ok := record.(*binding); ok && bindingName(b.ruleName, b.Trigger.UID) != name {
			t.Errorf("%s would now be looked for under another name", name)
		}
		if r, ok := record.(*trigger); ok && r.Changes != nil && !shows(policy.Object{"metadata": policy.Object{"labels": policy.Object{"a": "b"}}}, r.Changes) {
			t.Errorf("%s would never be confirmed", name)
		}
	}
}

// A binding holds digests of its rule as JSON, its inputs and its objects. Were any worked
// out differently, an upgrade would rewrite every object and draw each random() again.
func TestStoredBindingsAreInStep(t *testing.T) {
	c, term := openStored(t)
	for name := range term.records.All() {
		if strings.HasPrefix(name.Name, bindingPrefix) {
			must(t, term.synchronize(t.Context(), name.Name))
		}
	}
	if c.writes != nil {
		t.Errorf("wrote %v", c.writes)
	}
	password := c.objects["/api/v1/namespaces/ns-9565c/configmaps/password"]
	if !term.sealed(password) {
		t.Error("the seal no longer fits")
	}

	must(t, unstructured.SetNestedField(password.Object, "edited", "data", "value"))
	must(t, term.synchronize(t.Context(), bindingName(ruleName{"who", "password"}, "bab1b113-d63b-4267-8c84-0d93f6a3d359")))
	if !slices.Contains(c.writes, "PUT password") {
		t.Errorf("after an edit, wrote %v", c.writes)
	}
}

func TestTheLastSaveHoldsWhatWasDoneWhileStopping(t *testing.T) {
	_, term := openStored(t)
	ctx, stop := context.WithCancel(t.Context())
	term.ledger.savedDuring(ctx, func() {
		stop()
		time.Sleep(20 * time.Millisecond) // only gives a save that does not wait its chance
		term.ledger.see("late")
	})
	next, err := term.openLedger(t.Context())
	must(t, err)
	if next.key != term.ledger.key || next.missed("late", time.Now()) || !next.missed("unseen", time.Now()) {
		t.Errorf("the next leader finds %+v", next.progress)
	}
}

func TestASweepThatIsCutShortIsNotDone(t *testing.T) {
	_, term := openStored(t)
	ctx, stop := context.WithCancel(t.Context())
	term.Judges = func(context.Context, policy.Object) bool {
		stop()
		return false
	}
	// The stored rules that do not read the requester match no creation, so they are given one that does.
	compiled, err := cluster.CompilePolicy(decode(t, `{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: who}, spec: {generateExisting: true,
		rules: [{name: r, match: {any: [{resources: {kinds: [ServiceAccount]}}]}, generate: {apiVersion: v1, kind: ConfigMap, namespace: a, name: b}}]}}`))
	must(t, err)
	term.rules = func(*policy.Set) map[ruleName]*rule {
		return indexRules(policy.NewSet([]*policy.Policy{compiled}, nil))
	}
	s := &sweep{term: term, stored: cluster.Stored{Policy: compiled, UID: "new"}, done: sets.New[any]()}
	before := term.ledger.Swept["who"]
	if err := s.run(ctx); !errors.Is(err, context.Canceled) || term.ledger.Swept["who"] != before {
		t.Errorf("%v, and the ledger has %v", err, term.ledger.Swept)
	}
}

func decode(t *testing.T, text string) (object policy.Object) {
	must(t, yaml.Unmarshal([]byte(text), &object))
	return object
}
