package match

import (
	"errors"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/treetest"
	"github.com/attestgate/attestgate/verify/registry"
)

type lookups struct{ err error }

func (l lookups) NamespaceLabels() (map[string]any, error) {
	return map[string]any{"env": "prod"}, l.err
}
func (l lookups) Roles() ([]string, []string, error) {
	return []string{"shop:dev"}, []string{"view"}, l.err
}

func selects(t *testing.T, block, subResource string, outage error) (bool, error) {
	t.Helper()
	b, errs := Compile(treetest.Parse[*api.MatchResources](block), nil)
	if errs != nil {
		t.Fatal(errs)
	}
	kind := schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"}
	return b.Selects(&Target{
		Kind: kind, ParentKind: kind, SubResource: subResource, Operation: "CREATE", Namespace: "shop", Name: "web", Lookups: lookups{outage},
		Object: treetest.Parse[map[string]any]("{metadata: {labels: {app: web}, annotations: {a/b: c}}}"),
		User:   &authenticationv1.UserInfo{Username: "system:serviceaccount:shop:ci", Groups: []string{"bots"}},
	}, Defaults{})
}

func TestSelects(t *testing.T) {
	for _, c := range [][2]string{ // a block that selects the target, and one that just does not
		{"resources: {kinds: [apps/v1/Deployment]}", "resources: {kinds: [other/v1/Deployment]}"},
		{"resources: {kinds: [v1/Deploy*]}", "resources: {kinds: [Deployment/status]}"},
		{"resources: {names: ['w?b'], namespaces: [sh*]}", "resources: {names: [web], namespaces: [other]}"},
		{"resources: {operations: [create]}", "resources: {operations: [UPDATE]}"},
		{"resources: {annotations: {a/*: '?'}}", "resources: {annotations: {a/*: d}}"},
		{"resources: {selector: {matchLabels: {app: w*}}}", "resources: {selector: {matchExpressions: [{key: app, operator: DoesNotExist}]}}"},
		{"resources: {namespaceSelector: {matchLabels: {env: prod}}}", "resources: {namespaceSelector: {matchLabels: {env: dev}}}"},
		{"subjects: [{kind: ServiceAccount, namespace: shop, name: ci}]", "subjects: [{kind: ServiceAccount, namespace: other, name: ci}]"},
		{"subjects: [{kind: Group, name: bots}]", "subjects: [{kind: User, name: bots}]"},
		{"{roles: ['shop:dev'], clusterRoles: [view]}", "clusterRoles: ['shop:dev']"},
		{"any: [{resources: {names: [x]}}, {resources: {names: [web]}}]", "all: [{resources: {names: [x]}}, {resources: {names: [web]}}]"},
	} {
		for i, block := range c {
			if got, err := selects(t, block, "", nil); got != (i == 0) || err != nil {
				t.Errorf("%s: got %v, %v", block, got, err)
			}
		}
	}
	for kind, want := range map[string]bool{"Deployment/status": true, "apps/v1/Deployment.status": true, "*/status": true, "Deployment": false, "Deployment/scale": false} {
		if got, _ := selects(t, "resources: {kinds: ['"+kind+"']}", "status", nil); got != want {
			t.Errorf("%s on a status update: got %v", kind, got)
		}
	}
}

func TestG20_FailedLookupIsNotAMiss(t *testing.T) {
	outage := errors.New("outage")
	for _, block := range []string{"resources: {namespaceSelector: {matchLabels: {env: dev}}}", "any: [{roles: [x]}, {resources: {names: [x]}}]"} {
		if _, err := selects(t, block, "", outage); !errors.Is(err, outage) {
			t.Errorf("%s: got %v", block, err)
		}
	}
}

func TestG6_ImagePatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, image  string
		selects, exempt bool
	}{
		{"docker.io/library/nginx*", "nginx", true, true},
		{"docker.io/library/nginx", "index.docker.io/library/nginx:1", true, true},
		{"registry-1.docker.io/library/*", "nginx", true, true},
		{"registry.*/*", "nginx", false, false},
		{"Registry.Example.com/*", "REGISTRY.example.com/app", true, true},
		{"registry.example.com/*", "registry.example.com.evil.test/app", false, false},
		{"*.example.com/*", "evil.test/a.example.com/app", true, false},
		{"*.example.com/*", "docker.io/a.example.com/app", true, false},
	} {
		image, err := registry.ParseImage(c.image)
		if err != nil || CompileImages([]string{c.pattern}, false).Matches(image) != c.selects || CompileImages([]string{c.pattern}, true).Matches(image) != c.exempt {
			t.Errorf("%+v does not hold: %v", c, err)
		}
	}
}

func FuzzParseKind(f *testing.F) {
	for _, seed := range []string{"apps/v1/Deployment/scale", "*/*", "Pod.exec", "//", "a/b/c/d/e"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if k, err := ParseKind(s); err == nil && (k.Kind == "" || k.Version == "") {
			t.Errorf("got %+v", k)
		}
	})
}
