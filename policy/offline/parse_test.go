package offline

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
)

const pod = `apiVersion: v1
kind: Pod
metadata:
  name: web # é
spec:
  containers:
    - name: c
      image: nginx
      args:
        - |
          one
          two
`

const podJSON = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"},
	"spec": {"containers": [{"name": "c",
	"image": "nginx", "args": ["one\ntwo\n"]}]}}`

func parseOne(t *testing.T, text string) *Document {
	t.Helper()
	documents, err := Parse("f.yaml", []byte(text))
	if err != nil || len(documents) != 1 {
		t.Fatalf("got %d documents, error %v", len(documents), err)
	}
	return documents[0]
}

func TestMessyFilesReadAsTheCleanOne(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll("---\n"+pod, "\n", "\r\n"))
		return text
	}
	want := parseOne(t, pod).Object
	for name, c := range map[string]struct {
		text string
		line int
	}{
		"CRLF":                   {strings.ReplaceAll(pod, "\n", "\r\n"), 8},
		"BOM":                    {"\ufeff" + pod, 8},
		"BOM after a join":       {"# first\n---\n\ufeff" + pod, 10},
		"UTF-16LE":               {utf16(unicode.LittleEndian), 9},
		"UTF-16BE":               {utf16(unicode.BigEndian), 9},
		"empty documents":        {"---\n---\n# nothing\n--- # next\n" + pod + "---\nnull\n...\n---", 12},
		"directive":              {"%YAML 1.1\n---\n" + pod, 10},
		"directive with a BOM":   {"\ufeff%YAML 1.1\n---\n" + pod, 10},
		"Helm":                   {"---\n# Source: a/b.yaml\n\n---\n# Source: a/c.yaml\n" + pod, 13},
		"JSON":                   {podJSON, 3},
		"JSON with a BOM":        {"\ufeff\n" + podJSON, 4},
		"JSON array":             {"[]\n[" + podJSON + "]", 4},
		"List":                   {"kind: List\nitems:\n- " + strings.ReplaceAll(pod, "\n", "\n  "), 10},
		"PodList":                {"apiVersion: v1\nkind: PodList\nitems:\n- " + strings.ReplaceAll(pod[25:], "\n", "\n  "), 9},
		"items of another kind":  {"apiVersion: v1\nkind: ConfigMap\nitems:\n- " + strings.ReplaceAll(pod, "\n", "\n  "), 11},
		"kindless items":         {"apiVersion: v1\nkind: Pod\nitems:\n- " + strings.ReplaceAll(pod[25:], "\n", "\n  "), 9},
		"comment on a separator": {"---#next\n" + pod, 9},
		"JSON escapes":           {"\n[]" + strings.ReplaceAll(podJSON, `"image"`, `"\u0069mage"`), 4},
		"empty List":             {"kind: List\nitems:\n---\n" + pod, 11},
	} {
		t.Run(name, func(t *testing.T) {
			d := parseOne(t, c.text)
			if !reflect.DeepEqual(d.Object, want) {
				t.Errorf("got %v", d.Object)
			}
			if line := d.Lines()("spec", "containers", "0", "image"); line != c.line {
				t.Errorf("the image is on line %d, want %d", line, c.line)
			}
		})
	}
}

func TestBadFilesNameLineAndCause(t *testing.T) {
	bomb := "a: &a [x,x,x,x,x,x,x,x,x,x]\n"
	for c := 'b'; c < 'm'; c++ {
		bomb += string(c) + ": &" + string(c) + " [" + strings.Repeat("*"+string(c-1)+",", 10) + "]\n"
	}
	for text, want := range map[string]string{
		pod + "---\na:\n  b: 1\n\tc: 2\n":                                 "f.yaml:16: a tab indents this line",
		"a:\u00a0x\nb: 1\n":                                               "f.yaml:1: a no-break space",
		"```yaml\na: 1\n```\n":                                            "f.yaml:1: a Markdown code fence",
		"a: 1\n{{- if .Values.b }}\nb: 1\n":                               "f.yaml:2: a template",
		"a: [" + strings.Repeat("1,", maxYAMLMarks):                       "lines and punctuation marks",
		strings.Repeat(strings.Repeat("- ", 100)+"a\n", maxYAMLMarks/100): "lines and punctuation marks",
		"a:\n\tb: 1\n":                                                    "f.yaml:2: a tab indents this line",
		pod + "---\n" + pod + "kind: Job":                                 `f.yaml:26: duplicate key "kind"`,
		"{\"a\": 1,\n \"a\": 2}":                                          `f.yaml:2: duplicate key "a"`,
		"a: 1\nb: {{ request.name }}\n":                                   "f.yaml:2: a key must be text; put quotes",
		"a: 1\n---\nb: 1\n c: 2\n":                                        "f.yaml:4: mapping values are not allowed",
		"a: 1\n---\nplain text\n":                                         "f.yaml:3: expected an object with keys",
		"a: 1\n(image): !*:latest\n":                                      `f.yaml:2: "!*:latest" is read as a YAML tag`,
		"a: .inf\n":                                                       `f.yaml:1: ".inf" is not a value`,
		"a: 1\nb: 2\nc: caf\xe9\nd: 1\n":                                  "f.yaml:3: the text is neither UTF-8",
		"// a pod\n{\n\"a\": 1}":                                          "f.yaml:1: a // comment",
		"a\x00:\x00":                                                      "f.yaml:1: the text is neither UTF-8 nor UTF-16 with a byte order mark",
		"a:\n  b: 1\n  c:\n    - x\n    - y\n   d: 1\ne: 1\n":             "f.yaml:6: did not find expected key",
		"a: 1\nb: 2\nc: *x\nd: 1\n":                                       "f.yaml:3: unknown anchor",
		"a: 1\nb: \"x\nc: 2\nd: 3\n":                                      "f.yaml:2: found unexpected end of stream",
		"{\"a\": \"\\/\"}\n{\"a\": 1,\n\"a\": 2}":                         `f.yaml:3: duplicate key "a"`,
		"{}\n{\"a\": 1\n\"b\": 2}":                                        "f.yaml:3: invalid character",
		"a: &a [*a]\n":                                                    "nested more than 256 levels",
		"a: &a {<<: *a}\n":                                                "nested more than 256 levels",
		bomb:                                                              "aliases expand to more than 16 MiB",
		"a: " + nested(300):                                               "f.yaml:1: nested more than 256 levels",
		`{"a": ` + nested(300) + "}":                                      "f.yaml:1: nested more than 256 levels",
		`{"a": ` + nested(100_000) + "}":                                  "exceeded max depth",
		strings.Repeat("a", maxYAMLBytes+1):                               "larger than 64 MiB",
	} {
		if _, err := Parse("f.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// kubectlReads converts as kubectl does.
func kubectlReads(text []byte) (policy.Object, error) {
	encoded, err := kubeyaml.YAMLToJSON(slices.Concat(bytes.TrimSuffix(text, []byte("\n")), []byte("\n")))
	if err != nil {
		return nil, err
	}
	return policy.Decode(encoded)
}

var dialect = []string{
	"a: [yes, No, ON, off, y, N, 'yes', \"no\", !!str on, tRue, ~, null, Null, '', !!bool yes]",
	"a: [0644, 0o17, 0x1F, 0b11, -0b11, 1_000, +1, 1e3, 1., .5, 08, 1:30, 1.2.3, 0x, 18446744073709551615, !!float 1]",
	"a: [2030-01-01, 2030-01-01T00:00:00Z, 2030-01-01 10:00:00, !!binary aGk=, =, <<]",
	"{on: 1, n: 2, 3: 3, 0x10: 4, 1.5: 5}",
	"a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {<<: [*a, *b], z: 3}\nd: {x: 4, <<: *a}\ne: {'<<': 1}",
	"a: |\n  no line end",
	"a: |\n  yes\nb: >-\n  no\n",
}

func TestYAMLIsReadAsKubectlReadsIt(t *testing.T) {
	for _, text := range dialect {
		want, err := kubectlReads([]byte(text))
		if got := parseOne(t, text).Object; err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got %v\nwant %v (%v)", text, got, want, err)
		}
	}
}

// TestSeededTextIsReadAsKubectlReadsIt holds that no text shows us one object and the cluster another.
func TestSeededTextIsReadAsKubectlReadsIt(t *testing.T) {
	pieces := []string{
		"\n", "\n", "\n", "\n  ", "\n  ", "\r\n", "\r", "\u2028", "\u0085", " ", "\t", "\ufeff", "a: ", "b: ", "c: ", "d:", "- ", "? ", ": ", "x", "no", "1", "0o7", "1_0", "~",
		"{", "}", "[", "]", ", ", `"`, "'", `\`, " #", "#", "|", ">-", "&p ", "*p", "<<: ", "{a: 1}", `{"a": 1}`, "\n---\n", "\n---", "\n...", "!!str ",
	}
	random, compared := rand.New(rand.NewPCG(1, 2)), 0
	for range 15_000 {
		text := []string{"k: ", "k: v\n", "{k: "}[random.IntN(3)]
		for range random.IntN(9) {
			text += pieces[random.IntN(len(pieces))]
		}
		documents, err := Parse("f", []byte(text))
		var got, want []policy.Object
		for _, d := range documents {
			got = append(got, d.Object)
		}
		for decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096); err == nil; {
			var object policy.Object
			if err = decoder.Decode(&object); object != nil {
				want = append(want, object)
			}
		}
		// CR CR LF is one line end to kubectl and two to us, which adds empty lines to a block of text.
		if !errors.Is(err, io.EOF) || strings.Contains(text, "\r\r\n") {
			continue
		}
		// kubectl drops whatever follows an end marker, where we read on.
		if compared++; slices.ContainsFunc(want, func(o policy.Object) bool {
			return !slices.ContainsFunc(got, func(g policy.Object) bool { return reflect.DeepEqual(g, o) })
		}) {
			t.Errorf("%q is read as %v, but by kubectl as %v", text, got, want)
		}
	}
	if compared < 2500 {
		t.Errorf("only %d texts were compared", compared)
	}
}

func TestCorpusIsReadAsKubectlReadsIt(t *testing.T) {
	const corpus = "../../../shared/corpus/classic"
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("left out: ../shared/corpus is not there")
	}
	err := filepath.WalkDir(corpus, func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !IsManifest(file) {
			return err
		}
		data, err := os.ReadFile(file)
		for _, s := range (section{text: data}).split() {
			want, _ := kubectlReads(s.text)
			got, err := Parse(file, s.text)
			if want != nil && want["items"] == nil && (len(got) != 1 || !reflect.DeepEqual(got[0].Object, want)) {
				t.Errorf("%s, after line %d, is read differently (%v)", file, s.lines, err)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestWideNumbersKeepTheirDigits(t *testing.T) {
	for _, text := range []string{
		"{a: 9007199254740993, b: 9007199254740992, c: [{name: p, v: -9223372036854775807}, {name: q, v: -9223372036854775806}], d: 1000000}",
		`{"a": 9007199254740993, "b": 9007199254740992, "c": [{"name": "p", "v": -9223372036854775807}, {"name": "q", "v": -9223372036854775806}], "d": 1000000}`,
	} {
		d := parseOne(t, text)
		items := d.Object["c"].([]any)
		got, err := d.Marshal(policy.Object{"a": d.Object["a"], "b": d.Object["b"], "c": []any{items[1], items[0]}, "d": d.Object["d"]})
		want := "a: 9007199254740993\nb: 9007199254740992\nc:\n- name: q\n  v: -9223372036854775806\n- name: p\n  v: -9223372036854775807\nd: 1000000\n"
		if err != nil || string(got) != want {
			t.Errorf("got %s, error %v", got, err)
		}
	}
}

// FuzzParse holds that nothing panics, that we read what kubectl reads, and that what we write reads back the same.
func FuzzParse(f *testing.F) {
	for _, seed := range append(dialect, pod, podJSON, "a: 1\n---\nb: 2", "kind: List\nitems: [{a: 1}]") {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		documents, _ := Parse("f", data)
		// The oracle reads one document, and tags have no use in a manifest.
		if want, _ := kubectlReads(data); len(documents) == 1 && want != nil && want["items"] == nil && !bytes.Contains(data, []byte("---")) &&
			!bytes.Contains(data, []byte("!")) && !reflect.DeepEqual(documents[0].Object, want) {
			t.Errorf("%q is read as %v, but by kubectl as %v", data, documents[0].Object, want)
		}
		for _, d := range documents {
			d.Lines()("a", "0")
			text, err := d.Marshal(d.Object)
			// Strings that are not UTF-8 or that look like a merge key have no faithful YAML form.
			if err != nil || bytes.Contains(data, []byte("!!binary")) || bytes.Contains(text, []byte("<<")) {
				continue
			}
			if again, err := Parse("f", text); len(again) != 1 || !reflect.DeepEqual(again[0].Object, d.Object) {
				t.Errorf("%q was written as %q, which reads differently (%v)", data, text, err)
			}
		}
	})
}
