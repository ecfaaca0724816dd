package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEveryGuaranteeNamesTestsThatExist(t *testing.T) {
	root, declaration, declared := os.DirFS(".."), regexp.MustCompile(`(?m)^func (\w+)\(\w+ \*testing\.[TF]\)`), map[string]bool{}
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(root, path)
		for _, match := range declaration.FindAllSubmatch(source, -1) {
			declared[string(match[1])] = true
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	page, err := fs.ReadFile(root, "docs/guarantees.md")
	rows := regexp.MustCompile(`(?m)^\| (G\d+) \|.*\| (.*) \|\r?$`).FindAllStringSubmatch(string(page), -1)
	if len(rows) < 35 {
		t.Fatalf("%d guarantees: %v", len(rows), err)
	}
	for i, row := range rows {
		if want := fmt.Sprint("G", i+1); row[1] != want || !strings.Contains(row[2], want+"_") {
			t.Errorf("row %d is %s, want %s with a test named after it", i+1, row[1], want)
		}
		for name := range strings.SplitSeq(strings.ReplaceAll(row[2], "`", ""), ", ") {
			if !declared[name] {
				t.Errorf("%s names %s, which does not exist", row[1], name)
			}
		}
	}
}
