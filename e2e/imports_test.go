package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/attestgate/attestgate/"

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	out, err := exec.Command("go", append([]string{"list", "-C", ".."}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsGoOneWay(t *testing.T) {
	layers := []string{"e2e", "cmd", "webhook", "policy", "verify", "cache"}
	layer := func(path string) int {
		folder, _, _ := strings.Cut(strings.TrimPrefix(path, module), "/")
		return slices.Index(layers, folder)
	}
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		own := layer(paths[0])
		if own < 0 {
			t.Errorf("%s is outside %v", paths[0], layers)
		}
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) && layer(imported) < own {
				t.Errorf("%s imports %s, which is above it", paths[0], imported)
			}
		}
	}
}

func TestTheBinaryHoldsNoTestSupport(t *testing.T) {
	for _, path := range goList(t, "-deps", "./cmd/attestgate") {
		if strings.HasPrefix(path, module) && (strings.HasSuffix(path, "test") || strings.HasPrefix(path, module+"e2e")) ||
			path == "github.com/google/go-containerregistry/pkg/registry" {
			t.Errorf("the binary links %s", path)
		}
	}
}

func TestOnlyPackageVerifyImportsCosign(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		path, imports, _ := strings.Cut(line, " ")
		if strings.Contains(imports, "github.com/sigstore/cosign/") && path != module+"verify" && path != module+"verify/verifytest" {
			t.Errorf("%s imports cosign", path)
		}
	}
}
