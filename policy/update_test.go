package policy_test

import (
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

func TestG30_AViolatorCanBeWoundDownButNotKeptUp(t *testing.T) {
	const pattern = "pattern: {spec: {containers: [{image: good}]}}"
	strict, lenient := ruleSet(t, "validate: {allowExistingViolations: false, "+pattern+"}"), ruleSet(t, "validate: {"+pattern+"}")
	bad := edited(workload(t, "Deployment", podSpec("bad")), "metadata.finalizers", []any{"a", "b"})
	good := edited(bad, "spec.template.spec.containers.0.image", "good")
	terminating := edited(bad, "metadata.deletionTimestamp", "2027-01-01T00:00:00Z")
	released := edited(terminating, "metadata.finalizers", []any{"a"})
	mutating := policy.NewSet(append(strict.Policies(), ruleSet(t, "mutate: {patchStrategicMerge: {spec: {a: b}}}").Policies()...), nil)
	for name, c := range map[string]struct {
		set     *policy.Set
		request *policy.Request
		refused bool
	}{
		"scale down":                {strict, updateOf(bad, edited(bad, "spec.replicas", 1.0)), false},
		"scale down, mutated":       {mutating, updateOf(bad, edited(bad, "spec.replicas", 1.0)), false},
		"release, mutated":          {mutating, updateOf(terminating, released), false},
		"scale up":                  {strict, updateOf(bad, edited(bad, "spec.replicas", 5.0)), true},
		"scale down and edit":       {strict, updateOf(bad, edited(edited(bad, "spec.replicas", 1.0), "spec.template.spec.hostPID", true)), true},
		"remove a finalizer":        {strict, updateOf(terminating, released), false},
		"remove a finalizer, edit":  {strict, updateOf(terminating, edited(released, "spec.paused", true)), true},
		"swap finalizers":           {strict, updateOf(bad, edited(bad, "metadata.finalizers", []any{"c"})), true},
		"edit while terminating":    {strict, updateOf(terminating, edited(terminating, "spec.paused", true)), true},
		"delete":                    {strict, deletionOf(bad), false},
		"keep an allowed violation": {lenient, updateOf(bad, edited(bad, "spec.replicas", 5.0)), false},
		"start to violate":          {lenient, updateOf(good, bad), true},
	} {
		if d := decide(&policy.Engine{}, c.set, c.request); d.refused() != c.refused {
			t.Errorf("%s: refused is %t: %s", name, d.refused(), d)
		}
	}
}

func TestARuleAboutTheRequestIsNeverAnExistingViolation(t *testing.T) {
	pod, engine := podOf(t, "a"), &policy.Engine{Cluster: &fakeCluster{}}
	isWeb := denyIf("{{ request.object.metadata.name }}", "Equals", "web")
	for _, rule := range []string{
		"validate: {deny: {}}",
		"exclude: {clusterRoles: [cluster-admin]}, " + isWeb,
		denyIf("{{ request.operation }}", "NotEquals", "CREATE"),
		`validate: {cel: {expressions: [{expression: "(object == null || object.kind == 'Pod') &&\nrequest.userInfo.username == 'root' &&\nrequest.operation != 'DELETE'"}]}}`,
		"match: {resources: {kinds: [Pod], operations: [UPDATE, DELETE]}}, " + isWeb,
	} {
		decide(engine, ruleSet(t, rule), updateOf(pod, edited(pod, "spec.a", 1.0))).expectRefused(t)
		decide(engine, ruleSet(t, rule), deletionOf(pod)).expectRefused(t)
	}
	decide(engine, ruleSet(t, isWeb), updateOf(pod, pod)).expect(t, "skip")
	decide(engine, ruleSet(t, isWeb), deletionOf(pod)).expect(t, "")
}

func TestAnOldViolationCoversForNoNewOne(t *testing.T) {
	const each = "validate: {foreach: [{list: request.object.spec.containers, "
	old := podOf(t, "bad", "good")
	for _, rule := range []string{
		denyIf("{{ request.object.spec.containers[].image }}", "AnyNotIn", "[good]"),
		each + "deny: {conditions: [{key: '{{ element.image }}', operator: NotEquals, value: good}]}}]}",
		each + "pattern: {image: good}}]}",
		"validate: {pattern: {spec: {containers: [{image: good}]}}}",
		"validate: {anyPattern: [{spec: {containers: [{image: good}]}}, {spec: {containers: [{image: best}]}}]}",
		`validate: {cel: {expressions: [{expression: "object.spec.containers.all(c, c.image == 'good')"}]}}`,
		denyIf("bad", "AnyIn", "'{{ request.object.spec.containers[].image }}'"),
	} {
		set := ruleSet(t, rule)
		decide(&policy.Engine{}, set, updateOf(old, edited(old, "metadata.labels.a", "b"))).expect(t, "skip")
		decide(&policy.Engine{}, set, updateOf(old, podOf(t, "bad", "bad"))).expectRefused(t)
		if strings.Contains(rule, "deny") && strings.Contains(rule, "good") {
			decide(&policy.Engine{}, set, updateOf(old, podOf(t, "worse", "good"))).expectRefused(t)
		}
	}
}

func TestAViolatorMayImproveButGainNoViolatingContainer(t *testing.T) {
	set := ruleSet(t, `validate: {pattern: {spec: {=(ephemeralContainers): [{=(privileged): false}], containers: [{limits: {a: '*', b: '*', c: '*'}}]}}}`)
	old := podOf(t, "a")
	debug := func(privileged bool) *policy.Request {
		return updateOf(old, edited(old, "spec.ephemeralContainers", []any{policy.Object{"privileged": privileged}}))
	}
	decide(&policy.Engine{}, set, updateOf(old, edited(old, "spec.containers.0.limits.a", 1.0))).expect(t, "skip")
	decide(&policy.Engine{}, set, debug(false)).expect(t, "skip")
	decide(&policy.Engine{}, set, debug(true)).expectRefused(t)
}

func TestAViolationCannotBeTradedForAnother(t *testing.T) {
	const each = "validate: {foreach: [{list: request.object.spec.containers, "
	old := podOf(t, "bad", "good")
	reordered := edited(old, "spec.containers", []any{tree.List(old, "spec", "containers")[1], tree.List(old, "spec", "containers")[0]})
	for _, rule := range []string{
		"validate: {pattern: {spec: {containers: [{image: good}]}}}",
		"validate: {anyPattern: [{metadata: {labels: {exempt: 'true'}}}, {spec: {containers: [{image: good}]}}]}",
		each + "pattern: {image: good}}]}",
		each + "deny: {conditions: [{key: '{{ element.image }}', operator: NotEquals, value: good}]}}]}",
	} {
		set := ruleSet(t, rule)
		decide(&policy.Engine{}, set, updateOf(old, reordered)).expect(t, "skip")
		decide(&policy.Engine{}, set, updateOf(old, podOf(t, "good", "bad"))).expectRefused(t)
		decide(&policy.Engine{}, set, updateOf(old, podOf(t, "bad", "bad"))).expectRefused(t)
	}
	both := ruleSet(t, "validate: {pattern: {spec: {^(containers): [{image: proxy}, {image: good}]}}}")
	decide(&policy.Engine{}, both, updateOf(old, podOf(t, "other", "good"))).expect(t, "skip")
	decide(&policy.Engine{}, both, updateOf(old, podOf(t, "bad", "proxy"))).expectRefused(t)

	set := ruleSet(t, "validate: {pattern: {spec: {=(hostPID): false, =(hostIPC): false, context: {user: '>0', =(privileged): false}}}}")
	old = edited(old, "spec.hostIPC", true)
	for updated, want := range map[string]string{
		"{hostIPC: 'yes'}": "skip", "{context: {}}": "skip", "{hostIPC: true, context: {user: 0}}": "skip",
		"{hostPID: true}": "fail", "{context: {user: 1, privileged: true}}": "fail",
	} {
		decide(&policy.Engine{}, set, updateOf(old, edited(old, "spec", parseObject(t, updated)))).expect(t, want+": ")
	}
}

func TestARuleThatCanBeAboutADeletionSeesIt(t *testing.T) {
	cel := func(expression string) string {
		return `validate: {cel: {expressions: [{message: the object is frozen, expression: "` + expression + `"}]}}`
	}
	each := func(object string) string {
		return "validate: {foreach: [{list: request." + object + ".spec.containers, deny: {}}]}"
	}
	for rule, want := range map[string]string{
		cel("false"):          "fail",
		cel("object != null"): "fail",
		cel("null != object && object.kind == 'Pod'"):       "fail",
		cel("request.operation in ['CREATE', 'UPDATE']"):    "fail",
		cel("oldObject == null || oldObject.kind != 'Pod'"): "fail",
		each("oldObject"):                                         "fail",
		cel("object.kind != 'Pod'"):                               "",
		cel("null != object.spec"):                                "",
		cel("oldObject == null || oldObject.spec == object.spec"): "",
		"preconditions: [{key: '{{ request.object.kind }}', operator: NotEquals, value: Job}], " + cel("false"): "",

		each("object"): "",
	} {
		t.Run(rule, func(t *testing.T) {
			decide(&policy.Engine{}, ruleSet(t, rule), deletionOf(podOf(t, "a"))).expect(t, want)
		})
	}
}
