package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestDemoShowsEachVerdict(t *testing.T) {
	t.Chdir("../..")
	var out strings.Builder
	if err := run(&out); err != nil {
		t.Fatal(err)
	}
	want := regexp.MustCompile(`(?s)ADMITTED  \S+/web:v1@sha256:.*requests: 1\)\n  ADMITTED.*requests: 0\)\n  ADMITTED` +
		`.*DENIED.*: unsigned.*DENIED.*: wrong signer.*DENIED.*web:v1.*: unsigned.*requests: 0\)\n  ADMITTED  \S+/unsigned:v1\n$`)
	if !want.MatchString(out.String()) {
		t.Errorf("the demo printed:\n%s", &out)
	}
}
