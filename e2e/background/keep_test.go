//go:build e2e

package background

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/e2e/harness"
)

// isKept fails unless an object is still the one that it was, and has this data.
func (s *scene) isKept(made object, data string) {
	s.t.Helper()
	if uid := s.field(made, "metadata", "uid"); uid != string(made.GetUID()) {
		s.t.Fatalf("%s was %s, and is %s", made.GetName(), made.GetUID(), uid)
	}
	s.hasData(made, data)
}

// outage answers the gate's requests for one path in the API server's place.
type outage struct {
	path     atomic.Value
	code     atomic.Int32
	answered atomic.Int32
}

func (s *scene) startBehind(o *outage) *harness.Gate {
	o.path.Store("")
	behind, _ := s.Behind(s.t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != o.path.Load() || r.URL.Query().Has("watch") {
			return false
		}
		o.answered.Add(1)
		http.Error(w, "no route", int(o.code.Load()))
		return true
	})
	return behind.StartGate(s.t)
}

// during returns once the gate has met the outage and tried again.
func (s *scene) during(o *outage, path string, code int32, cause func()) {
	s.t.Helper()
	o.answered.Store(0)
	o.code.Store(code)
	o.path.Store(s.text(path))
	cause()
	s.becomes("true", func() string { return fmt.Sprint(o.answered.Load() >= 2) })
}

func TestAReplacedOrRenamedPolicyKeepsItsObjects(t *testing.T) {
	s := newScene(t)
	s.StartGate(t)
	rule := copyRule("ServiceAccount", "", "synchronize: true")
	policy := s.apply(clusterPolicy("copy", "", rule))
	s.apply(account("a", ""))
	s.awaitData(s.configMap("for-a"), "map[of:a]")
	made := s.get(s.configMap("for-a"))

	s.delete(policy)
	time.Sleep(time.Second) // for the leader to see it missing
	s.apply(clusterPolicy("copy", "", strings.Replace(rule, "{of:", "{again:", 1)))
	s.awaitData(made, "map[again:a]")
	s.isKept(made, "map[again:a]")

	s.apply(clusterPolicy("renamed", "", strings.Replace(rule, "name: copy", "name: other", 1)))
	s.delete(policy)
	s.awaitData(made, "map[of:a]")
	s.awaitRecords("generated", "1")
	s.isKept(made, "map[of:a]")
	s.delete(s.named("ServiceAccount", "NS", "a"))
	s.awaitData(made, gone)
}

func TestAFailedReadDeletesNothing(t *testing.T) {
	s, o := newScene(t), &outage{}
	s.startBehind(o)
	list := s.apply(configMap("list", "", "names: listed"), configMap("source", "", "a: b"))
	match := "match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS], operations: [CREATE]}}]}"
	s.apply(clusterPolicy("copy", "",
		`{name: clone, `+match+`, generate: {apiVersion: v1, kind: ConfigMap, namespace: NS, name: clone, synchronize: true, clone: {namespace: NS, name: source}}}`,
		`{name: each, `+match+`, context: [{name: names, apiCall: {urlPath: /api/v1/namespaces/NS/configmaps/list, jmesPath: "values(data)", default: []}}],
			generate: {synchronize: true, foreach: [{list: names, apiVersion: v1, kind: ConfigMap, namespace: NS, name: "{{element}}", data: {data: {a: b}}}]}}`))
	trigger := s.apply(account("a", ""))
	s.awaitData(s.configMap("clone"), "map[a:b]")
	s.awaitData(s.configMap("listed"), "map[a:b]")
	clone, listed := s.get(s.configMap("clone")), s.get(s.configMap("listed"))
	wake := func() { s.patch(trigger, fmt.Sprintf(`{"metadata":{"annotations":{"at":%q}}}`, time.Now())) }

	for path, code := range map[string]int32{"serviceaccounts/a": 404, "configmaps/source": 404, "configmaps/list": 500} {
		s.during(o, "/api/v1/namespaces/NS/"+path, code, wake)
		s.isKept(clone, "map[a:b]")
		s.isKept(listed, "map[a:b]")
	}
	o.path.Store("")
	s.delete(list)
	wake()
	s.awaitData(listed, gone)
}

func TestObjectsOutliveTheVersionOfTheirKinds(t *testing.T) {
	s := newScene(t)
	version := func(name string, served, storage bool) string {
		return fmt.Sprintf(`{"name": %q, "served": %t, "storage": %t, "schema": {"openAPIV3Schema": {"type": "object"}}}`, name, served, storage)
	}
	definition := s.apply(crd("Relic"))
	s.patch(definition, `{"spec": {"versions": [`+version("v1", true, true)+","+version("v2", true, false)+"]}}")
	s.StartGate(t)
	relics := `{name: relic, match: {any: [{resources: {kinds: [ServiceAccount], namespaces: [NS]}}]},
		generate: {apiVersion: example.com/v1, kind: Relic, namespace: NS, name: made, synchronize: true}}`
	rule := copyRule("example.com/v1/Relic", "names: [a]", "synchronize: true")
	s.apply(clusterPolicy("copy", "", rule, relics))
	s.apply("{apiVersion: example.com/v1, kind: Relic, metadata: {namespace: NS, name: a}}")
	account := s.apply(account("b", ""))
	relic := harness.Objects(t, s.text("{apiVersion: example.com/v2, kind: Relic, metadata: {namespace: NS, name: made}}"))[0]
	s.awaitData(relic, "<nil>")
	s.awaitData(s.configMap("for-a"), "map[of:a]")
	made := s.get(s.configMap("for-a"))

	s.apply(clusterPolicy("copy", "", strings.NewReplacer("v1/Relic", "v2/Relic", "{of:", "{from:").Replace(rule), relics))
	s.awaitData(made, "map[from:a]")
	s.isKept(made, "map[from:a]")
	s.patch(definition, `{"spec": {"versions": [`+version("v1", false, false)+","+version("v2", true, true)+"]}}")
	time.Sleep(time.Second) // for discovery
	s.delete(account)
	s.awaitData(relic, gone)
}

func TestASweepThatIsTriedAgainRepeatsNoMutation(t *testing.T) {
	s, o := newScene(t), &outage{}
	s.startBehind(o)
	log := s.apply(configMap("log", "", "marks: x"), account("a", ""))
	s.during(o, "/api/v1/limitranges", 500, func() {
		s.apply(clusterPolicy("marks", "mutateExistingOnPolicyUpdate: true", `{name: mark, match: {any: [{resources: {kinds: [ServiceAccount, LimitRange], namespaces: [NS]}}]},
			mutate: {targets: [{apiVersion: v1, kind: ConfigMap, namespace: NS, name: log}], patchStrategicMerge: {data: {marks: "{{target.data.marks}}{{request.object.metadata.name}}"}}}}`))
		s.awaitData(log, "map[marks:xa]")
		s.apply(clusterPolicy("unrelated", "", needsTeam))
	})
	o.path.Store("")
	s.apply(clusterPolicy("unrelated", "background: false", needsTeam))
	s.awaitLedger(`"Swept":{"marks"`)
	s.hasData(log, "map[marks:xa]")
}

var backgroundFrame = regexp.MustCompile(`attestgate/webhook/(report|generate|global|internal/work)\.|cluster\.\(\*Mirror|util/workqueue\.`)

func TestWhatAPolicyOrAKindStartedEndsWithIt(t *testing.T) {
	s, profiler := newScene(t), harness.FreeAddress(t)
	s.StartGate(t, "--pprof-listen", profiler)
	goroutines := func() (count int) {
		response, err := http.Get("http://" + profiler + "/debug/pprof/goroutine?debug=2")
		harness.Must(t, err)
		defer response.Body.Close()
		stacks, _ := io.ReadAll(response.Body)
		for stack := range strings.SplitSeq(string(stacks), "\n\n") {
			if backgroundFrame.MatchString(stack) {
				count++
			}
		}
		return count
	}
	// The work that a leader starts once runs before the count.
	s.apply(clusterPolicy("lasting", "", copyRule("LimitRange", "", "")))
	s.awaitLedger(`"Swept":{"lasting"`)
	time.Sleep(time.Second) // for the scanner's first plan
	idle := goroutines()

	rules := func(kind string) []string {
		return []string{strings.Replace(needsTeam, "ConfigMap", kind, 1), copyRule(kind, "", "synchronize: true")}
	}
	definition := s.apply(crd("Whim"))
	s.apply(clusterPolicy("kind", "", rules("Whim")...))
	policy := s.apply(clusterPolicy("policy", "", rules("ServiceAccount")...))
	entry := s.Apply(t, "{apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: pods}, spec: {kubernetesResource: {version: v1, resource: pods}}}")[0]
	s.WaitFor(t, entry, "Ready", "True")
	s.patch(entry, `{"spec":{"kubernetesResource":{"resource":"services"}}}`)
	s.awaitResults(s.apply("{apiVersion: example.com/v1, kind: Whim, metadata: {namespace: NS, name: w}}"), "kind=fail")
	s.awaitResults(s.apply(account("a", "")), "policy=fail")
	s.awaitRecords("generated", "2")
	if busy := goroutines(); busy < idle+8 {
		t.Fatalf("%d goroutines with more to watch, and %d before", busy, idle)
	}
	s.delete(definition)
	s.delete(policy)
	s.delete(entry)
	s.awaitRecords("generated", "0")
	s.becomes(fmt.Sprint(idle), func() string { return fmt.Sprint(max(idle, goroutines())) })
}
