package verify

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
)

// FuzzPredicateFields wants a predicate that is cut down to be the whole one less its other fields.
func FuzzPredicateFields(f *testing.F) {
	f.Add(`{"a":[1,{"b":2}],"\u0062":"x", "c" : null}`, "a,b")
	f.Add(`["a"]`, "a")
	f.Add(`{"a`, "a")
	f.Add(`{"a":"b`, "a")
	f.Add(`{"a":1,"b"}`, "a")
	f.Add(`{"":1,"a":{}}`, ",")
	f.Fuzz(func(t *testing.T, predicate, fields string) {
		cut := predicateText{fields: fields}
		var whole, got any
		cutErr := json.Unmarshal([]byte(predicate), &cut, lenient)
		if json.Unmarshal([]byte(predicate), &whole) != nil || fields == "" {
			return
		}
		want, _ := whole.(map[string]any)
		maps.DeleteFunc(want, func(name string, _ any) bool { return !slices.Contains(strings.Split(fields, ","), name) })
		_ = json.Unmarshal(cut.text, &got)
		if object, _ := got.(map[string]any); cutErr != nil || !reflect.DeepEqual(object, want) {
			t.Fatalf("%s with %q gave %s, %v", predicate, fields, cut.text, cutErr)
		}
	})
}

func TestTheLastOfTwoPredicatesCountsWhateverIsKept(t *testing.T) {
	for _, fields := range []string{"", "a"} {
		var body struct {
			Predicate predicateText `json:"predicate"`
		}
		body.Predicate.fields = fields
		err := json.Unmarshal([]byte(`{"predicate":{"a":1},"predicate":"other"}`), &body, lenient)
		if err != nil || strings.Contains(string(body.Predicate.text), `"a"`) {
			t.Errorf("with %q: got %s, %v", fields, body.Predicate.text, err)
		}
	}
}
