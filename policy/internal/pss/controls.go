package pss

import "k8s.io/pod-security-admission/policy"

// control is a row of the standard's tables, under the name that exclusions use.
type control struct {
	checks []policy.CheckID
	// pod and container are the restricted fields, under spec and under each container.
	pod, container []string
	// annotations are patterns of the Pod's restricted annotations.
	annotations []string
	// good is a value that the fields may have. Nil removes them.
	good any
	// inherited means that a container which leaves the field unset complies if the Pod's is good.
	inherited bool
}

const (
	nonRoot     = "Running as Non-root"
	volumeTypes = "Volume Types"
	// anyVolume stands for each volume source in turn.
	anyVolume  = "volumes[*].?"
	addField   = "securityContext.capabilities.add"
	dropField  = "securityContext.capabilities.drop"
	escalation = "securityContext.allowPrivilegeEscalation"
)

var (
	hostProcess = []string{"securityContext.windowsOptions.hostProcess"}
	appArmor    = []string{"securityContext.appArmorProfile.type"}
	seccomp     = []string{"securityContext.seccompProfile.type"}
	asNonRoot   = []string{"securityContext.runAsNonRoot"}
	asUser      = []string{"securityContext.runAsUser"}
	seLinux     = []string{
		"securityContext.seLinuxOptions.type", "securityContext.seLinuxOptions.user", "securityContext.seLinuxOptions.role",
	}
)

type ids = []policy.CheckID

var controls = map[string]control{
	"HostProcess":           {checks: ids{"windowsHostProcess"}, pod: hostProcess, container: hostProcess},
	"Host Namespaces":       {checks: ids{"hostNamespaces"}, pod: []string{"hostNetwork", "hostPID", "hostIPC"}},
	"Privileged Containers": {checks: ids{"privileged"}, container: []string{"securityContext.privileged"}},
	"Capabilities":          {checks: ids{"capabilities_baseline", "capabilities_restricted"}, container: []string{addField, dropField}},
	"HostPath Volumes":      {checks: ids{"hostPathVolumes"}, pod: []string{"volumes[*].hostPath"}},
	"Host Ports":            {checks: ids{"hostPorts"}, container: []string{"ports[*].hostPort"}},
	"AppArmor": {
		checks: ids{"appArmorProfile"}, pod: appArmor, container: appArmor, good: "RuntimeDefault",
		annotations: []string{"container.apparmor.security.beta.kubernetes.io/*"},
	},
	"SELinux":          {checks: ids{"seLinuxOptions"}, pod: seLinux, container: seLinux},
	"/proc Mount Type": {checks: ids{"procMount", "procMount_restricted"}, container: []string{"securityContext.procMount"}},
	"Seccomp": {
		checks: ids{"seccompProfile_baseline", "seccompProfile_restricted"}, pod: seccomp, container: seccomp,
		good: "RuntimeDefault", inherited: true,
		annotations: []string{"seccomp.security.alpha.kubernetes.io/pod", "container.seccomp.security.alpha.kubernetes.io/*"},
	},
	"Sysctls":                  {checks: ids{"sysctls"}, pod: []string{"securityContext.sysctls[*].name"}, good: "kernel.shm_rmid_forced"},
	volumeTypes:                {checks: ids{"restrictedVolumes"}, pod: []string{anyVolume}},
	"Privilege Escalation":     {checks: ids{"allowPrivilegeEscalation"}, container: []string{escalation}, good: false},
	nonRoot:                    {checks: ids{"runAsNonRoot"}, pod: asNonRoot, container: asNonRoot, good: true, inherited: true},
	"Running as Non-root user": {checks: ids{"runAsUser"}, pod: asUser, container: asUser},
}
