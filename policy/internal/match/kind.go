package match

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/attestgate/attestgate/policy/internal/glob"
)

// Kind is one entry of a kinds list. Any part may hold wildcards.
type Kind struct{ Group, Version, Kind, SubResource string }

var version = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)

// ParseKind reads [[group/]version/]Kind[/subresource], where a dot may also precede the subresource.
func ParseKind(s string) (Kind, error) {
	parts := strings.Split(s, "/")
	k := Kind{Group: "*", Version: "*"}
	last := parts[len(parts)-1]
	if kind, sub, dotted := strings.Cut(last, "."); dotted {
		parts[len(parts)-1], k.SubResource = kind, sub
	} else if n := len(parts); n == 4 || n > 1 && endsInSubResource(parts[n-2], last, n) {
		parts, k.SubResource = parts[:n-1], last
	}
	switch len(parts) {
	case 3:
		k.Group, k.Version, k.Kind = parts[0], parts[1], parts[2]
	case 2:
		k.Version, k.Kind = parts[0], parts[1]
	case 1:
		k.Kind = parts[0]
	}
	if k.Kind == "" || k.Version == "" {
		return k, fmt.Errorf("%q is not [[group/]version/]Kind[/subresource]", s)
	}
	return k, nil
}

// endsInSubResource tells Pod/exec, */status and */* from v1/Pod, */Pod and apps/*/*.
func endsInSubResource(before, last string, parts int) bool {
	if before == "" || last == "" || version.MatchString(before) {
		return false
	}
	return unicode.IsUpper(rune(before[0])) || unicode.IsLower(rune(last[0])) || last == "*" && parts == 2
}

// Doubt words a likely slip that would make k select nothing, or returns "".
func (k Kind) Doubt() string {
	switch {
	case k.Kind != "" && unicode.IsLower(rune(k.Kind[0])):
		return fmt.Sprintf("kind %q may select nothing: write it as in a manifest, such as Pod", k.Kind)
	case !version.MatchString(k.Version) && !glob.Has(k.Version):
		return fmt.Sprintf("%q is read as a version: a group is written as %s/*/%s", k.Version, k.Version, k.Kind)
	}
	return ""
}

func (k Kind) names(gvk schema.GroupVersionKind) bool {
	return glob.Match(k.Kind, gvk.Kind) && glob.Match(k.Version, gvk.Version) && glob.Match(k.Group, gvk.Group)
}

func (k Kind) selects(t *Target) bool {
	switch {
	case t.SubResource == "":
		return (k.SubResource == "" || k.SubResource == "*") && k.names(t.Kind)
	case k.SubResource != "":
		return glob.Match(k.SubResource, t.SubResource) && k.names(t.ParentKind)
	case t.SubResource == "ephemeralcontainers":
		return k.names(t.ParentKind)
	}
	// A subresource with a kind of its own, such as Scale, can be named by that.
	return k.Kind == t.Kind.Kind && t.Kind.Kind != t.ParentKind.Kind && k.names(t.Kind)
}
