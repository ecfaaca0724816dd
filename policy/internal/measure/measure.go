// Package measure orders strings that are durations, Kubernetes quantities or
// semantic versions. Start with [Parse].
package measure

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/api/resource"
)

// maxLength and hugeExponent keep out quantities whose arithmetic would take unbounded time.
const maxLength = 128

var hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d{3}`)

// Measure is every way in which a string can be read: "500m" is both a duration and a quantity.
type Measure struct {
	Duration                          time.Duration
	Quantity                          resource.Quantity
	version                           *semver.Version
	IsDuration, IsQuantity, IsVersion bool
}

// Parse reads s. Anything that starts like a word costs nothing.
func Parse(s string) (m Measure) {
	if s == "" || len(s) > maxLength || !strings.ContainsRune("0123456789+-.", rune(s[0])) {
		return m
	}
	if s == "0" || strings.ContainsRune("smh", rune(s[len(s)-1])) {
		duration, err := time.ParseDuration(s)
		m.Duration, m.IsDuration = duration, err == nil
	}
	if strings.Count(s, ".") >= 2 {
		version, err := semver.Parse(s)
		m.version, m.IsVersion = &version, err == nil
	} else if !strings.ContainsAny(s, "eE") || !hugeExponent.MatchString(s) {
		quantity, err := resource.ParseQuantity(s)
		m.Quantity, m.IsQuantity = quantity, err == nil
	}
	return m
}

// Valid reports whether the string could be read at all.
func (m Measure) Valid() bool { return m.IsDuration || m.IsQuantity || m.IsVersion }

// Compare orders two measures by the first reading they share: duration,
// quantity and, if asked for, version.
func (m Measure) Compare(other Measure, versions bool) (order int, comparable bool) {
	switch {
	case m.IsDuration && other.IsDuration:
		return cmp.Compare(m.Duration, other.Duration), true
	case m.IsQuantity && other.IsQuantity:
		return m.Quantity.Cmp(other.Quantity), true
	case versions && m.IsVersion && other.IsVersion:
		return m.version.Compare(*other.version), true
	}
	return 0, false
}
