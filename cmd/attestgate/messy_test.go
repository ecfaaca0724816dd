package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/verify/verifytest"
)

// cleanFiles are one document each, so that every mess can be made of each.
var cleanFiles = map[string]string{
	"policy": `apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: gate
spec:
  rules:
    - name: signed
      match: {resources: {kinds: [Pod]}}
      verifyImages:
        - imageReferences: ["*"]
          failureAction: Enforce
          attestors:
            - entries:
                - keys:
                    rekor: {ignoreTlog: true}
                    publicKeys: |
                      $KEY
    - name: tier
      match: {resources: {kinds: [Pod], namespaceSelector: {matchLabels: {tier: gold}}}}
      validate: {pattern: {metadata: {labels: {team: "?*"}}}}
`,
	"resources": `apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations: {note: café}
spec:
  containers:
    - name: app
      image: $IMAGE
`,
	"test": `apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: gate
policies: [policy.yaml]
resources: [resources.yaml]
variables: values.yaml
results:
  - {policy: gate, rule: signed, resources: [web], result: pass}
  - {policy: gate, rule: tier, resources: [web], result: fail}
`,
	"values": `apiVersion: cli.kyverno.io/v1alpha1
kind: Values
metadata:
  name: values
namespaceSelector:
  - {name: default, labels: {tier: gold}}
`,
}

// messyCommands say which files each reads, and what it prints only if it has read them all.
var messyCommands = []struct{ name, arguments, reads, clean string }{
	{"apply", "apply policy.yaml -r resources.yaml -f values.yaml", "policy resources values", "pass: 1, fail: 1,"},
	{"test", "test test.yaml", "policy resources test values", "2 tests passed and 0"},
	{"pin", "pin --policy policy.yaml resources.yaml", "policy resources", "1 pinned"},
	{"verify-policy", "verify --policy policy.yaml $IMAGE", "policy", "sha256:"},
	{"verify-key", "verify --key key.yaml --insecure-ignore-tlog $IMAGE", "key", "sha256:"},
}

const (
	yamlFiles = "policy resources test values"
	allFiles  = yamlFiles + " key"
)

func toJSON(text string) string {
	compact, _ := yaml.YAMLToJSON([]byte(text))
	pretty, _ := json.MarshalIndent(json.RawMessage(compact), "", "\t")
	return string(pretty)
}

func replacing(old, new string) func(string) string { return strings.NewReplacer(old, new).Replace }

func wrappedIn(before, after string) func(string) string {
	return func(text string) string { return before + text + after }
}

func asUTF16(order unicode.Endianness, mark unicode.BOMPolicy) func(string) string {
	return func(text string) string {
		encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		return encoded
	}
}

var messes = []struct {
	name, files string
	save        func(string) string
	// refusal is what must be said, with FILE for the file. If empty, the result must be the clean file's.
	refusal string
}{
	{"CRLF", allFiles, replacing("\n", "\r\n"), ""},
	{"BOM", allFiles, wrappedIn("\ufeff", ""), ""},
	{"UTF-16 from PowerShell", allFiles, asUTF16(unicode.LittleEndian, unicode.UseBOM), ""},
	{"UTF-16 big-endian", allFiles, asUTF16(unicode.BigEndian, unicode.UseBOM), ""},
	{"no last line end", allFiles, strings.TrimSpace, ""},
	{"leading and empty documents", yamlFiles, wrappedIn("---\n---\n\n---\n", "---\nnull\n...\n---\n"), ""},
	{"documents of comments", allFiles, wrappedIn("# a\n---\n# b\n--- # c\n", "---\n# d\n"), ""},
	{"anchors", yamlFiles, func(text string) string {
		return regexp.MustCompile(`(?m)^metadata:\n  name: (\w+)`).ReplaceAllString(text, "metadata:\n  generateName: &app $1\n  name: *app")
	}, ""},
	{"merge keys", yamlFiles, func(text string) string {
		return "<<:\n  " + strings.ReplaceAll(text, "\n", "\n  ") + "\n"
	}, ""},
	{"JSON", yamlFiles, toJSON, ""},
	{"JSON with escapes", yamlFiles, func(text string) string {
		return strings.NewReplacer("/", `\/`, "é", `\ud83d\ude00`).Replace(toJSON(text))
	}, ""},
	{"JSON from jq", yamlFiles, func(text string) string {
		return `{"kind": "List", "items": []}` + "\n" + toJSON(text) + `[]`
	}, ""},
	{"List", yamlFiles, func(text string) string {
		return "apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(text, "\n", "\n  ")
	}, ""},
	{"Helm output", yamlFiles, wrappedIn("---\n# Source: shop/templates/off.yaml\n\n---\n# Source: shop/templates/on.yaml\n", "\n"), ""},
	{"indented PEM", "policy key", func(text string) string {
		return regexp.MustCompile(`(?m)^( *([\w+/=]+|-----END.*))$`).ReplaceAllString(text, "  $1")
	}, ""},
	{"PEM as base64", "key", func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }, ""},

	{"only comments", "policy", func(string) string { return "# later\n" }, `no policy .*found`},
	{"only comments", "resources", func(string) string { return "# later\n" }, `no resource found|hold no object|no Kubernetes object`},
	{"only comments", "test", func(string) string { return "# later\n" }, `FILE: the file holds no test`},
	{"only comments", "values", func(string) string { return "# later\n" }, `FILE: the file is empty`},
	{"only comments", "key", func(string) string { return "# later\n" }, `FILE`},
	{"misspelt field", yamlFiles, replacing("kind: ", "knd: "), `FILE:2: unknown field "knd".*did you mean "kind"`},
	{"misspelt inner field", "policy test values", replacing("  name: ", "  nme: "), `FILE:4: unknown field "nme" in metadata; did you mean "name"`},
	{"misspelt metadata", yamlFiles, replacing("\nmetadata:", "\nmetdata:"), `FILE:3: unknown field "metdata".*did you mean "metadata"`},
	{"space in a kind", "resources", replacing("kind: Pod", "kind: 'Pod '"), `FILE:2: "Pod " is no kind`},
	{"duplicate key", yamlFiles, replacing("\nmetadata:", "\nkind: Twice\nmetadata:"), `FILE:3: duplicate key "kind"`},
	{"tab", yamlFiles, replacing("\n  name: ", "\n\tname: "), `FILE:4: a tab indents this line`},
	{"UTF-16 without a mark", yamlFiles, asUTF16(unicode.LittleEndian, unicode.IgnoreBOM), `FILE:1: .* save it as UTF-8`},
}

// TestMessyFiles saves each kind of file in each way, and gives it to each command that reads it.
// Every folder has a space in its name.
func TestMessyFiles(t *testing.T) {
	registry, signer := verifytest.NewRegistry(verifytest.RegistryOptions{}), verifytest.NewKeySigner()
	defer registry.Close()
	signed, image := registry.PushImage("app:v1"), registry.Host+"/app:v1"
	registry.Sign(signed, signer, verifytest.Legacy, nil)
	clean := map[string]string{"key": signer.PublicKey()}
	for name, text := range cleanFiles {
		key := strings.ReplaceAll(strings.TrimSpace(signer.PublicKey()), "\n", "\n"+strings.Repeat(" ", 22))
		clean[name] = strings.NewReplacer("$KEY", key, "$IMAGE", image).Replace(text)
	}
	// run returns what a command says, and the resources as it leaves them.
	run := func(t *testing.T, arguments, file string, save func(string) string) (said, resources string, err error) {
		dir := filepath.Join(t.TempDir(), "my shop")
		_ = os.Mkdir(dir, 0o700)
		for name, text := range clean {
			if name == file {
				text = save(text)
			}
			if err := os.WriteFile(filepath.Join(dir, name+".yaml"), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		args := append(strings.Fields(strings.ReplaceAll(arguments, "$IMAGE", image)), "--allow-http-registry")
		for i, arg := range args {
			if strings.HasSuffix(arg, ".yaml") {
				args[i] = filepath.Join(dir, arg)
			}
		}
		var output strings.Builder
		root := newRootCommand()
		root.SetOut(&output)
		root.SetErr(&output)
		root.SetArgs(args)
		err = root.ExecuteContext(t.Context())
		left, _ := os.ReadFile(filepath.Join(dir, "resources.yaml"))
		return strings.ReplaceAll(fmt.Sprint(&output, err), dir+string(filepath.Separator), ""), string(left), err
	}
	// A mess moves lines, and may add to the object that apply prints.
	incidental := regexp.MustCompile(`(?m)\.yaml:\d+|^ +(note|generateName):.*\n`)

	for _, command := range messyCommands {
		want, _, _ := run(t, command.arguments, "", nil)
		if !strings.Contains(want, command.clean) {
			t.Fatalf("%s of the clean files says %s", command.name, want)
		}
		for _, mess := range messes {
			for file := range strings.FieldsSeq(mess.files) {
				if !slices.Contains(strings.Fields(command.reads), file) {
					continue
				}
				t.Run(command.name+"/"+file+"/"+mess.name, func(t *testing.T) {
					if mess.save(clean[file]) == clean[file] {
						t.Fatal("the file is still clean")
					}
					got, resources, err := run(t, command.arguments, file, mess.save)
					if mess.refusal != "" {
						if err == nil || !regexp.MustCompile(strings.ReplaceAll(mess.refusal, "FILE", file+".yaml")).MatchString(got) {
							t.Errorf("got %s\nwant the refusal %s", got, mess.refusal)
						}
						return
					}
					if incidental.ReplaceAllString(got, "") != incidental.ReplaceAllString(want, "") {
						t.Errorf("got %s\nwant %s", got, want)
					}
					pinned := strings.ReplaceAll(clean["resources"], image, image+"@"+signed.Digest)
					if command.name == "pin" && file == "resources" && resources != mess.save(pinned) {
						t.Errorf("the file became %q", resources)
					}
				})
			}
		}
	}
}
