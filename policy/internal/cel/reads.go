package cel

import (
	"fmt"
	"regexp"
)

var (
	// objectRead finds a use of an object, the fields selected from it, and the bracket that makes the last one a method.
	objectRead = regexp.MustCompile(`\b(?:object|oldObject)\b((?:\s*\.\??\s*\w+)*)(\s*\()?`)
	fieldName  = regexp.MustCompile(`\w+`)
)

// ObjectPaths returns the paths in object and oldObject at or below which the expressions may read.
func (s Spec) ObjectPaths() (paths [][]string) {
	// Printed plainly, since JSON would glue the n of a line break to the next word.
	for _, read := range objectRead.FindAllStringSubmatch(fmt.Sprint(s), -1) {
		path := fieldName.FindAllString(read[1], -1)
		if read[2] != "" && len(path) > 0 {
			path = path[:len(path)-1]
		}
		paths = append(paths, path)
	}
	return paths
}
