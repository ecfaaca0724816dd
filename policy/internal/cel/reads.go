package cel

import (
	"regexp"
	"strings"
)

var (
	// objectRead finds a use of an object, the fields selected from it, and the bracket that makes the last one a method.
	objectRead = regexp.MustCompile(`\b(object|oldObject)\b((?:\s*\.\??\s*\w+)*)(\s*\()?`)
	fieldName  = regexp.MustCompile(`\w+`)
	nullTest   = regexp.MustCompile(`\b(object|oldObject)\s*[!=]=\s*null\b|\bnull\s*[!=]=\s*(object|oldObject)\s*($|[^\w.\s[])`)
	changeRead = regexp.MustCompile(`\b(oldObject|request\.operation)\b`)
	userRead   = regexp.MustCompile(`\b(request\.userInfo|authorizer)\b`)
)

// Reads is what some expressions look at.
type Reads struct {
	// Paths are those in object and oldObject at or below which they may read.
	Paths [][]string
	// Object is set if a path is in object, and Absence if they ask whether there is one, which in a deletion there is not.
	Object, Absence bool
	// Change is set for the operation or the old object, and User for the sender.
	Change, User bool
}

// ReadsOf searches the text of expressions.
func ReadsOf(source string) Reads {
	reads := Reads{Change: changeRead.MatchString(source), User: userRead.MatchString(source)}
	source = nullTest.ReplaceAllStringFunc(source, func(test string) string {
		reads.Absence = reads.Absence || !strings.Contains(test, "oldObject")
		return ""
	})
	for _, read := range objectRead.FindAllStringSubmatch(source, -1) {
		path := fieldName.FindAllString(read[2], -1)
		if read[3] != "" && len(path) > 0 {
			path = path[:len(path)-1]
		}
		reads.Paths, reads.Object = append(reads.Paths, path), reads.Object || read[1] == "object"
	}
	return reads
}

// Deciding returns the text of the expressions that bear on a verdict, which messages do not.
func (s Spec) Deciding() string {
	var sources []string
	for _, v := range s.Variables {
		sources = append(sources, v.Expression)
	}
	for _, m := range s.MatchConditions {
		sources = append(sources, m.Expression)
	}
	for _, v := range s.Validations {
		sources = append(sources, v.Expression)
	}
	return strings.Join(sources, ";")
}
