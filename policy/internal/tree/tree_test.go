package tree

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/attestgate/attestgate/policy/internal/treetest"
)

func TestPropertiesOfRandomTrees(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		a, b := treetest.Object(random, 3), treetest.Object(random, 1)
		text := Text(a)
		copied, err := Decode([]byte(text))
		if err != nil || !Equal(a, copied) || Shared(a, copied) || Equal(a, b) != reflect.DeepEqual(a, b) {
			t.Fatalf("%s against its copy or %s: %v", text, Text(b), err)
		}
		path := []string{treetest.Pick(random, "a", "b"), treetest.Pick(random, "a", "0", "7")}
		changed := With(a, path, b)
		if !Shared(Walk(changed, path), b) || !Shared(Get(changed, "c/~1"), a["c/~1"]) || Text(a) != text {
			t.Fatalf("With(%s, %v) gave %s", text, path, Text(changed))
		}
		if found, _ := Find(changed, b); !reflect.DeepEqual(found, path) {
			t.Fatalf("Find gave %v, want %v", found, path)
		}
		if !Fits(a, 2*len(text)) || Fits(a, len(text)/8) {
			t.Fatalf("Fits is far off for %s", text)
		}
	}
}

func TestG23_SharedPartsAreNotWalked(t *testing.T) {
	var huge any = "x"
	for range 100 {
		huge = []any{huge, huge}
	}
	if Fits(huge, 1<<20) || Brief(huge) != "a large value" || !Equal([]any{huge}, []any{huge}) {
		t.Error("a tree of 2^100 leaves was misjudged")
	}
}

func TestText(t *testing.T) {
	if got := Text(1e6) + Text(nil) + Pointer("a/b", "~1"); got != "1000000null/a~1b/~01" {
		t.Error(got)
	}
	if got := Clip(strings.Repeat("é", 9), 5); got != "éé..." || !utf8.ValidString(got) {
		t.Error(got)
	}
	if _, err := Decode([]byte(`{"a":1,"a":2}`)); err == nil {
		t.Error("took a duplicate key")
	}
}
