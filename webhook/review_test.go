package webhook

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/webhooktest"
)

const updateReview = `{"request": {"uid": "1", "kind": {"kind": "Pod"}, "operation": "UPDATE",
	"object": {"metadata": {"name": "new", "managedFields": [{}]}, "spec": {"managedFields": 1, "metadata": {"managedFields": 2}}},
	"oldObject": {"metadata": {"name": "old", "managedFields": [{}]}}}}`

func TestOnlyUnreadManagedFieldsAreLeftOut(t *testing.T) {
	for keep, field := range map[bool]string{true: `"managedFields":[{}],`, false: ""} {
		request, err := decodeReview([]byte(updateReview), keep)
		must(t, err)
		old, err := request.OldObject()
		must(t, err)
		got, _ := json.Marshal([]any{request.Object, old})
		want := `[{"metadata":{` + field + `"name":"new"},"spec":{"managedFields":1,"metadata":{"managedFields":2}}},{"metadata":{` + field + `"name":"old"}}]`
		if string(got) != want {
			t.Errorf("decoded %s, want %s", got, want)
		}
	}
}

func TestABadReviewIsNeverAllowed(t *testing.T) {
	f := newFixture(t)
	huge := `{"padding": "` + strings.Repeat("x", maxReviewBytes) + `",` + updateReview[1:]
	for name, body := range map[string]io.Reader{
		"empty":             strings.NewReader(""),
		"no request":        strings.NewReader(`{"kind": "AdmissionReview"}`),
		"cut short":         strings.NewReader(updateReview[:100]),
		"no object":         strings.NewReader(`{"request": {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": null}}`),
		"a list as object":  strings.NewReader(`{"request": {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": []}}`),
		"bad operation":     strings.NewReader(strings.Replace(updateReview, "UPDATE", "update", 1)),
		"too deep":          strings.NewReader(strings.Replace(updateReview, `"new"`, strings.Repeat("[", 20000)+strings.Repeat("]", 20000), 1)),
		"too heavy":         strings.NewReader(strings.Replace(updateReview, `"new"`, "["+strings.Repeat(`{"":0},`, 900_000)+"0]", 1)),
		"too large":         strings.NewReader(huge),
		"too long a stream": io.MultiReader(strings.NewReader(huge)),
	} {
		recorder := httptest.NewRecorder()
		f.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/validate", body))
		if recorder.Code/100 != 4 || recorder.Body.Len() > 2*maxWarningBytes {
			t.Errorf("%s: answered %d with %d bytes", name, recorder.Code, recorder.Body.Len())
		}
	}
}

// FuzzReview checks the one-pass decoder against decoding the object on its own.
func FuzzReview(f *testing.F) {
	f.Add([]byte(updateReview))
	f.Add(webhooktest.Encode(pod("nginx")))
	f.Add([]byte(`{"request": {"uid": "1", "kind": {"kind": "Pod"}, "operation": "DELETE", "object": null, "oldObject": {"metadata": 1}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		request, err := decodeReview(body, true)
		if err != nil {
			return
		}
		whole, err := policy.Decode(body)
		if err != nil {
			return // a number out of range, in a part that is never decoded
		}
		if want, _ := whole["request"].(policy.Object)["object"].(policy.Object); !reflect.DeepEqual(request.Object, want) {
			t.Errorf("decoded %v, want %v", request.Object, want)
		}
	})
}

// FuzzDenial checks that a YAML parser reads back the names and the message.
func FuzzDenial(f *testing.F) {
	for _, text := range []string{"plain", "it's: here", "a #b", "ends:", "1.5", "No", "- x", "two\n  lines\n\nmore", "tab\there", "é\u2028\x1b[0m", "\xff", "", "{{ x }}", "e3"} {
		f.Add(text, text)
	}
	f.Fuzz(func(t *testing.T, name, message string) {
		name = clip(name, 63)
		rule := &policy.Rule{Name: name, Policy: &policy.Policy{Name: name}}
		_, listing, _ := strings.Cut(denial(&policy.Request{}, []*policy.Result{{Rule: rule, Message: message}}), "policies\n\n")
		var got map[string]map[string]any
		must(t, yaml.Unmarshal([]byte(listing), &got))
		if want := strings.TrimSpace(clip(message, maxMessageBytes)); got[name][name] != want {
			t.Errorf("%q reads as %q, want %q", listing, got, want)
		}
	})
}

func TestG24_ADenialIsBounded(t *testing.T) {
	var results []policy.Result
	for i := range 1000 {
		rule := &policy.Rule{Name: string(rune('A' + i)), Policy: &policy.Policy{Name: "p", EmitWarning: true}}
		results = append(results, policy.Result{Rule: rule, Status: policy.Fail, Enforce: i%2 == 0, Message: strings.Repeat("long\n", 5000)})
	}
	answer := verdict(&policy.Request{}, results)
	wantWords(t, answer.Status.Message, " more\n")
	if len(answer.Status.Message) > 2*maxDenialBytes || len(answer.Warnings) != maxWarnings || strings.Contains(answer.Warnings[0], "\n") {
		t.Errorf("%d bytes and %d warnings, the first %q", len(answer.Status.Message), len(answer.Warnings), answer.Warnings[0])
	}
}

func TestAPathCarriesItsSelector(t *testing.T) {
	long := strings.Repeat("k", 60)
	path := Path(Validate, "tendtech.io/app,!a"+long+",b"+long+" notin (x,"+long+")", "ab-1/cd-2")
	for _, segment := range strings.Split(path, "/")[1:] {
		if problems := validation.IsDNS1123Subdomain(segment); problems != nil {
			t.Errorf("the API server would refuse %s: %v", segment, problems)
		}
	}
	inside, outside := labels.Set{"tendtech.io/app": ""}, labels.Set{"tendtech.io/app": "", "b" + long: long}
	if phase, selector, stamp := parsePath(path); phase != Validate || stamp != "ab-1/cd-2" || !selector.Matches(inside) || selector.Matches(outside) {
		t.Errorf("read back as %s %s", phase, selector)
	}
	for _, unreadable := range []string{Path(Mutate, UnknownSelector, ""), "/mutate/zz"} {
		if phase, selector, _ := parsePath(unreadable); phase != Mutate || selector.Empty() || selector.Matches(inside) {
			t.Errorf("%s trusts a copy of the namespace", unreadable)
		}
	}
}

func TestG21_ASenderThatStallsKeepsNoLargeReviewWaiting(t *testing.T) {
	server := httptest.NewServer(newFixture(t))
	defer server.Close()
	stalled, err := net.Dial("tcp", server.Listener.Addr().String())
	must(t, err)
	defer stalled.Close()
	fmt.Fprintf(stalled, "POST /validate HTTP/1.1\r\nHost: gate\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", maxReviewBytes)
	_, err = stalled.Read(make([]byte, 1)) // the handler has its turn, and asks for the body
	must(t, err)

	reply, err := http.Post(server.URL+"/validate", "application/json", strings.NewReader(updateReview+strings.Repeat(" ", 2<<20)))
	must(t, err)
	if reply.Body.Close(); reply.StatusCode != http.StatusOK {
		t.Errorf("answered %s", reply.Status)
	}
}
