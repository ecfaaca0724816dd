package offline

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// clusterScoped holds the kinds of Kubernetes and of our own that have no namespace.
var clusterScoped = sets.New(strings.Fields(`
	Namespace Node PersistentVolume ComponentStatus
	ClusterRole.rbac.authorization.k8s.io ClusterRoleBinding.rbac.authorization.k8s.io
	CustomResourceDefinition.apiextensions.k8s.io APIService.apiregistration.k8s.io
	MutatingWebhookConfiguration.admissionregistration.k8s.io ValidatingWebhookConfiguration.admissionregistration.k8s.io
	ValidatingAdmissionPolicy.admissionregistration.k8s.io ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io
	MutatingAdmissionPolicy.admissionregistration.k8s.io MutatingAdmissionPolicyBinding.admissionregistration.k8s.io
	StorageClass.storage.k8s.io CSIDriver.storage.k8s.io CSINode.storage.k8s.io
	VolumeAttachment.storage.k8s.io VolumeAttributesClass.storage.k8s.io
	IngressClass.networking.k8s.io IPAddress.networking.k8s.io ServiceCIDR.networking.k8s.io
	PriorityClass.scheduling.k8s.io RuntimeClass.node.k8s.io PodSecurityPolicy.policy
	CertificateSigningRequest.certificates.k8s.io ClusterTrustBundle.certificates.k8s.io
	FlowSchema.flowcontrol.apiserver.k8s.io PriorityLevelConfiguration.flowcontrol.apiserver.k8s.io
	DeviceClass.resource.k8s.io ResourceSlice.resource.k8s.io
	TokenReview.authentication.k8s.io SelfSubjectReview.authentication.k8s.io SubjectAccessReview.authorization.k8s.io
	SelfSubjectAccessReview.authorization.k8s.io SelfSubjectRulesReview.authorization.k8s.io
	ClusterPolicy.kyverno.io GlobalContextEntry.kyverno.io ClusterPolicyReport.wgpolicyk8s.io`)...)

// kinds holds the CustomResourceDefinitions among the files, by the kind each defines.
type kinds map[schema.GroupKind]policy.Object

func kindOf(object policy.Object) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(tree.String(object, "apiVersion"), tree.String(object, "kind"))
}

func (k kinds) learn(object policy.Object) {
	if tree.String(object, "kind") == "CustomResourceDefinition" {
		k[schema.GroupKind{Group: tree.String(object, "spec", "group"), Kind: tree.String(object, "spec", "names", "kind")}] = object
	}
}

// namespaced takes a kind that nothing defines to be namespaced, as most are.
func (k kinds) namespaced(kind schema.GroupKind) bool {
	if definition, ok := k[kind]; ok {
		return tree.String(definition, "spec", "scope") != "Cluster"
	}
	return !clusterScoped.Has(kind.String())
}

// scopeUnknown reports whether a kind is a custom one that no file defines.
func (k kinds) scopeUnknown(kind schema.GroupKind) bool {
	return k[kind] == nil && strings.Contains(kind.Group, ".") && !strings.HasSuffix(kind.Group, ".k8s.io")
}

func (k kinds) resource(kind schema.GroupVersionKind) schema.GroupVersionResource {
	if plural := tree.String(k[kind.GroupKind()], "spec", "names", "plural"); plural != "" {
		return kind.GroupVersion().WithResource(plural)
	}
	guess, _ := meta.UnsafeGuessKindToResource(kind)
	if strings.HasSuffix(kind.Kind, "ay") || strings.HasSuffix(kind.Kind, "ey") { // the guess for Gateway is gatewaies
		guess.Resource = strings.ToLower(kind.Kind) + "s"
	}
	return guess
}
