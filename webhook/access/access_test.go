package access

import (
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
)

func TestG26_AnAuthorIsAskedAboutTheRoleThatWouldBeBound(t *testing.T) {
	const view, admin = `{"kind": "ClusterRole", "name": "view"}`, `{"kind": "ClusterRole", "name": "admin"}`
	for data, want := range map[string]string{
		`{"roleRef": ` + view + `}`:                                              "clusterroles/view",
		`{"roleRef": ` + admin + `, "roleref": ` + view + `}`:                    "clusterroles/admin",
		`{"roleRef": ` + view + `, "{{ 'roleRef' }}": ` + admin + `}`:            "*/",
		`{"roleRef": {"kind": "Role", "name": "view", "{{ 'name' }}": "admin"}}`: "*/",
		`{"roleRef": {"kind": "Role", "name": "{{ role }}"}}`:                    "roles/",
		`"{{ binding }}"`: "*/",
	} {
		rule := &policy.Rule{Spec: &api.Rule{Generate: &api.Generation{}}}
		rule.Spec.Generate.Data = &apiextensionsv1.JSON{Raw: []byte(data)}
		if bind := grants(rule, need{Resource: "rolebindings"}); bind.Resource+"/"+bind.Name != want {
			t.Errorf("%s: the author must bind %s/%s, want %s", data, bind.Resource, bind.Name, want)
		}
	}
}
