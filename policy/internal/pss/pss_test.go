package pss

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/pod-security-admission/policy"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/policy/internal/treetest"
)

// restrictedPod returns a compliant Pod with changes, each as dotted.path=value. C is the container's securityContext.
func restrictedPod(changes string) map[string]any {
	pod := treetest.Parse[any](`{kind: Pod, spec: {containers: [{name: c, image: r.example.com/app, securityContext: {allowPrivilegeEscalation: false,
  runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}, capabilities: {drop: [ALL]}}}]}}`)
	for change := range strings.SplitSeq(changes, ";") {
		if path, value, ok := strings.Cut(change, "="); ok {
			path = strings.Replace(path, "C.", "spec.containers.0.securityContext.", 1)
			pod = tree.With(pod, strings.Split(path, "."), treetest.Parse[any](value))
		}
	}
	return tree.Map(pod)
}

func violated(t *testing.T, spec api.PodSecurity, object map[string]any) string {
	t.Helper()
	profile, err := Compile(&spec)
	if err != nil {
		t.Fatal(err)
	}
	before := tree.Text(object)
	violations, err := profile.Check(object, nil)
	if err != nil {
		return err.Error()
	}
	if tree.Text(object) != before {
		t.Error("the object was changed")
	}
	var ids []string
	for _, v := range violations {
		ids = append(ids, v.ID)
	}
	return strings.Join(ids, " ")
}

func TestExclusions(t *testing.T) {
	const field = "images: ['*'], restrictedField: 'spec.containers[*]."
	const apparmor = "container.apparmor.security.beta.kubernetes.io/c"
	for _, c := range []struct{ pod, exclude, want string }{
		{"spec.hostPID=true", "{controlName: Host Namespaces}", ""},
		{"spec.hostPID=true;spec.hostIPC=true", "{controlName: Host Namespaces, restrictedField: spec.hostPID, values: ['true']}", "hostNamespaces"},
		{"C.privileged=true", "{controlName: Privileged Containers, images: ['*.example.com/*']}", ""},
		{"C.privileged=true", "{controlName: Privileged Containers, images: [other]}", "privileged"},
		{"C.privileged=true;spec.containers.0.image=evil.test/r.example.com/app", "{controlName: Privileged Containers, images: ['*.example.com/*']}", "privileged"},
		{"C.capabilities={add: [FOO]}", "{controlName: Capabilities, images: ['*']}", ""},
		{"C.capabilities.add=[FOO]", "{controlName: Capabilities, " + field + "securityContext.capabilities.add', values: [FOO]}", ""},
		{"C.capabilities.add=[FOO, CHOWN]", "{controlName: Capabilities, " + field + "securityContext.capabilities.add', values: [FOO]}", "capabilities_restricted"},
		{"C.capabilities.add=[FOO]", "{controlName: Capabilities, images: ['*'], restrictedField: 'spec.initContainers[*].securityContext.capabilities.add', values: [FOO]}", "capabilities_baseline capabilities_restricted"},
		{"C.capabilities.drop=[X]", "{controlName: Capabilities, " + field + "securityContext.capabilities.drop', values: [X]}", ""},
		{"C.capabilities.drop=[X]", "{controlName: Capabilities, " + field + "securityContext.capabilities.drop', values: [Z]}", "capabilities_restricted"},
		{"C.seccompProfile=null;spec.securityContext.seccompProfile.type=Unconfined", "{controlName: Seccomp}", ""},
		{"C.seccompProfile.type=Unconfined", "{controlName: Seccomp}", "seccompProfile_baseline seccompProfile_restricted"},
		{"C.seccompProfile.type=Unconfined", "{controlName: Seccomp, " + field + "securityContext.seccompProfile.type', values: [Unconf*]}", ""},
		{"C.seccompProfile=null", "{controlName: Seccomp, restrictedField: spec.securityContext.seccompProfile.type, values: ['*']}", "seccompProfile_restricted"},
		{"C.runAsNonRoot=false", "{controlName: Running as Non-root}", ""},
		{"spec.securityContext.runAsNonRoot=false", "{controlName: Running as Non-root, images: ['*']}", "runAsNonRoot"},
		{"spec.securityContext.runAsNonRoot=false", "{controlName: Running as Non-root, restrictedField: spec.securityContext.runAsNonRoot, values: ['false']}", ""},
		{"C.runAsUser=0;spec.securityContext.runAsUser=0", "{controlName: Running as Non-root user, images: ['*']}", "runAsUser"},
		{"C.runAsUser=0;spec.securityContext.runAsUser=0", "{controlName: Running as Non-root user, images: ['*']}, {controlName: Running as Non-root user}", ""},
		{"C.allowPrivilegeEscalation=null", "{controlName: Privilege Escalation, images: ['*']}", ""},
		{"C.allowPrivilegeEscalation=null", "{controlName: Privilege Escalation, " + field + "securityContext.allowPrivilegeEscalation', values: ['true']}", "allowPrivilegeEscalation"},
		{"spec.volumes=[{name: v, hostPath: {path: /var/x}}]", "{controlName: Volume Types}", "hostPathVolumes"},
		{"spec.volumes=[{name: v, hostPath: {path: /var/x}}]", "{controlName: HostPath Volumes, restrictedField: 'spec.volumes[*].hostPath', values: [/var/*]}", "restrictedVolumes"},
		{"spec.volumes=[{name: v, hostPath: {path: /etc}}]", "{controlName: Volume Types}, {controlName: HostPath Volumes, restrictedField: 'spec.volumes[*].hostPath', values: [/var/*]}", "hostPathVolumes"},
		{"spec.volumes=[{name: v, nfs: {}}]", "{controlName: Volume Types, restrictedField: 'spec.volumes[*].nfs', values: ['']}", ""},
		{"spec.volumes=[{name: v, rbd: {}}]", "{controlName: Volume Types, restrictedField: 'spec.volumes[*].nfs', values: ['']}", "restrictedVolumes"},
		{"spec.containers.0.ports=[{hostPort: 80}]", "{controlName: Host Ports, " + field + "ports[*].hostPort', values: ['80']}", ""},
		{"spec.containers.0.ports=[{hostPort: 80}, {hostPort: 22}]", "{controlName: Host Ports, " + field + "ports[*].hostPort', values: ['80']}", "hostPorts"},
		{"spec.securityContext.sysctls=[{name: a.b}]", "{controlName: Sysctls, restrictedField: 'spec.securityContext.sysctls[*].name', values: [a.*]}", ""},
		{"metadata.annotations={" + apparmor + ": unconfined}", "{controlName: AppArmor, restrictedField: 'metadata.annotations[" + apparmor + "]', values: [unconfined]}", ""},
		{"C.appArmorProfile.type=Unconfined", "{controlName: AppArmor}", "appArmorProfile"},
		{"C.seLinuxOptions={type: spc_t, user: u}", "{controlName: SELinux, " + field + "securityContext.seLinuxOptions.type', values: [spc_t]}", "seLinuxOptions"},
		{"C.seLinuxOptions={type: spc_t, user: u}", "{controlName: SELinux, images: ['*']}", ""},
		{"C.procMount=Unmasked", "{controlName: /proc Mount Type, images: ['*']}", ""},
		{"spec.securityContext.windowsOptions.hostProcess=true", "{controlName: HostProcess}", ""},
	} {
		pod, spec := restrictedPod(c.pod), api.PodSecurity{Level: "restricted"}
		if violated(t, spec, pod) == "" {
			t.Errorf("%s: passes with no exclusion", c.pod)
		}
		spec.Exclude = treetest.Parse[[]api.PodSecurityExclusion]("[" + c.exclude + "]")
		if got := violated(t, spec, pod); got != c.want {
			t.Errorf("%s with %s: violates %q, want %q", c.pod, c.exclude, got, c.want)
		}
	}
}

func TestLevelsVersionsAndControllers(t *testing.T) {
	root := restrictedPod("C.runAsUser=0")
	template := map[string]any{"spec": root["spec"]}
	for _, c := range []struct {
		level, version string
		object         any
		want           string
	}{
		{"restricted", "latest", restrictedPod(""), ""},
		{"restricted", "v1.23", root, "runAsUser"},
		{"restricted", "v1.22", root, ""},
		{"baseline", "latest", root, ""},
		{"privileged", "", restrictedPod("spec.hostPID=true"), ""},
		{"baseline", "", restrictedPod("spec.ephemeralContainers=[{name: e, securityContext: {privileged: true}}]"), "privileged"},
		{"restricted", "", tree.With(nil, []string{"spec", "template"}, template), "runAsUser"},
		{"restricted", "", tree.With(nil, []string{"spec", "jobTemplate", "spec", "template"}, template), "runAsUser"},
		{"baseline", "", map[string]any{"kind": "Service"}, `kind "Service" holds no Pod`},
		{"baseline", "", restrictedPod("C.privileged='true'"), "not a valid Pod: spec: containers: 0: securityContext: privileged: must be of type bool"},
	} {
		if got := violated(t, api.PodSecurity{Level: c.level, Version: c.version}, tree.Map(c.object)); got != c.want {
			t.Errorf("%s:%s of %v: got %q, want %q", c.level, c.version, c.object, got, c.want)
		}
	}
}

func TestCompileRefuses(t *testing.T) {
	for spec, want := range map[string]string{
		"{level: strict}": "level", "{level: baseline, version: '1.30'}": "version",
		"{level: baseline, exclude: [{controlName: Nope}]}":                        "not one of",
		"{level: baseline, exclude: [{controlName: Capabilities}]}":                "images must be",
		"{level: baseline, exclude: [{controlName: Sysctls, images: [a]}]}":        "images must not",
		"{level: baseline, exclude: [{controlName: Sysctls, restrictedField: a}]}": "together",
	} {
		if _, err := Compile(treetest.Parse[*api.PodSecurity](spec)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", spec, err)
		}
	}
}

func TestControlsNameRealChecks(t *testing.T) {
	known := map[policy.CheckID]bool{}
	for _, c := range policy.DefaultChecks() {
		known[c.ID] = true
	}
	for name, c := range controls {
		for _, id := range c.checks {
			if !known[id] {
				t.Errorf("%s: no check %s", name, id)
			}
		}
	}
}

func TestDecodeAgreesWithJSON(t *testing.T) {
	const pod = `{metadata: {name: p, annotations: {a: b}}, spec: {hostUsers: false, os: {name: windows}, nodeSelector: {a: b},
  securityContext: {runAsUser: 0, sysctls: [{name: a}]}, volumes: [{name: v, emptyDir: {}}, {name: w, configMap: {name: m}}],
  ephemeralContainers: [{name: e, ports: [{hostPort: 1}]}], containers: [{name: c, livenessProbe: {tcpSocket: {host: h}}}]}}`
	got, err := decode(treetest.Parse[any](pod))
	if want := treetest.Parse[*corev1.PodTemplateSpec](pod); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v\nwant %v", got, err, want)
	}
}
