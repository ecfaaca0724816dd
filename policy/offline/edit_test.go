package offline

import (
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const testDigest = "sha256:0123"

// pinAll pins each item of the list "images" in each document.
func pinAll(text string) (string, error) {
	documents, err := Parse("file", []byte(text))
	if err != nil {
		return "", err
	}
	var pins []Edit
	for _, d := range documents {
		images, _ := d.Object["images"].([]any)
		for i, image := range images {
			if image, ok := image.(string); ok && image != "" {
				pins = append(pins, Edit{Document: d, Path: []string{"images", strconv.Itoa(i)}, After: image, Suffix: "@" + testDigest})
			}
		}
	}
	edited, err := (&File{Name: "file", Data: []byte(text), Documents: documents}).Apply(pins)
	return string(edited), err
}

// In each of these, a digest belongs at every §.
var pinnable = []string{
	"images:\n- a:1§\n",
	"images: [a:1§, \"b§\", 'c§',d§]",
	"# a:1\r\nimages:\r\n  - a:1§ # a:1\r\n\r\n---\r\n---\r\nimages: [a:1§]\r\n",
	"images:\r- a§\r- b§\r",
	"x: \"é😀\u2028\"\ny: {é😀: 1}\nimages: [{é😀: a}, a§]\n",
	"images:\n- &a !!str a§\n- *a\n- >- # a\n  a§\n- # a\n  a§\n",
	"{\n\t\"images\": [\n\t\t\"a/b§\",\"c§\"\n\t]\n}\n",
	`{"x":"\u00e9","images":["a/b§"]}`,
	`{"a\/b":"\ud83d\ude00\"","images":["a\/b§"]}`,
	`{"images":["a§"]}{"images":["b§"]} [{"images":["c§"]}]` + "\n{\n  \"images\"\n  : [\"d§\"]\n}\n",
	"x: \"\u2028\"\n---\n\ufeffimages: [a§]\n\ufeff---\n" + `{"images":["a\/b§"]}`,
	"apiVersion: v1\nkind: List\nitems:\n- {kind: A, images: [a§]}\n- {kind: B, images: [b§]}\n",
}

func TestPinChangesNoOtherByte(t *testing.T) {
	for _, marked := range pinnable {
		for name, save := range map[string]func(string) (string, error){
			"plain":     unicode.UTF8.NewEncoder().String,
			"BOM":       unicode.UTF8BOM.NewEncoder().String,
			"UTF-16 LE": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
			"UTF-16 BE": unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String,
		} {
			before, _ := save(strings.ReplaceAll(marked, "§", ""))
			want, _ := save(strings.ReplaceAll(marked, "§", "@"+testDigest))
			if got, err := pinAll(before); got != want || err != nil {
				t.Errorf("%s, %q: got %q, %v", name, marked, got, err)
			}
		}
	}
}

func TestPinRefusesToChangeAnotherField(t *testing.T) {
	if got, err := pinAll("name: &n nginx\nimages: [*n]\n"); err == nil || !strings.Contains(err.Error(), "anchor") {
		t.Errorf("got %q, %v", got, err)
	}
}

// FuzzPin wants any edit to be only insertions, each at the end of an image.
func FuzzPin(f *testing.F) {
	for _, marked := range pinnable {
		f.Add(strings.ReplaceAll(marked, "§", ""))
	}
	f.Fuzz(func(t *testing.T, text string) {
		edited, err := pinAll(text)
		if err != nil || strings.Contains(text, "@") || strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") {
			return
		}
		if strings.ReplaceAll(edited, "@"+testDigest, "") != text {
			t.Fatalf("%q became %q", text, edited)
		}
		documents, _ := Parse("file", []byte(edited))
		for _, d := range documents {
			images, _ := d.Object["images"].([]any)
			for _, image := range images {
				if image, ok := image.(string); ok && image != "" && !strings.HasSuffix(image, "@"+testDigest) {
					t.Fatalf("%q became %q", text, edited)
				}
			}
		}
	})
}
