package expr

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"strings"
)

var stringFunctions = map[string]function{
	"to_upper":          ofString(strings.ToUpper),
	"to_lower":          ofString(strings.ToLower),
	"path_canonicalize": ofString(canonicalPath),
	"base64_encode":     ofString(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }),
	"md5":               ofString(func(s string) string { return fmt.Sprintf("%x", md5.Sum([]byte(s))) }),
	"sha1":              ofString(func(s string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(s))) }),
	"sha256":            ofString(func(s string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s))) }),
	"compare":           ofTwoStrings(func(a, b string) float64 { return float64(strings.Compare(a, b)) }),
	"equal_fold":        ofTwoStrings(strings.EqualFold),
	"trim_prefix":       ofTwoStrings(strings.TrimPrefix),
	"trim": {"s s", func(r *run, a []any) (any, error) {
		r.spendMatch(len(a[1].(string)), a[0].(string))
		return strings.Trim(a[0].(string), a[1].(string)), nil
	}},
	"base64_decode": {"s", func(_ *run, a []any) (any, error) {
		decoded, err := base64.StdEncoding.DecodeString(a[0].(string))
		return string(decoded), err
	}},
	"split": {"s s", func(r *run, a []any) (any, error) {
		r.spend(strings.Count(a[0].(string), a[1].(string)) * 2 * valueCost)
		return toList(strings.Split(a[0].(string), a[1].(string))), nil
	}},
	"replace":     {"s s s n", func(r *run, a []any) (any, error) { return replace(r, a, a[3].(float64)), nil }},
	"replace_all": {"s s s", func(r *run, a []any) (any, error) { return replace(r, a, -1), nil }},
	"truncate": {"s n", func(_ *run, a []any) (any, error) {
		s, left := a[0].(string), a[1].(float64)
		for i := range s {
			if left--; left < 0 {
				return s[:i], nil
			}
		}
		return s, nil
	}},
	"to_boolean": {"s", func(_ *run, a []any) (any, error) {
		if s := strings.ToLower(a[0].(string)); s == "true" || s == "false" {
			return s == "true", nil
		}
		return nil, errors.New("the argument must be true or false, in any letter case")
	}},
}

func ofString(f func(string) string) function {
	return function{"s", func(r *run, a []any) (any, error) {
		s := f(a[0].(string))
		r.reserve(len(s))
		return s, nil
	}}
}

func ofTwoStrings[T any](f func(a, b string) T) function {
	return function{"s s", func(_ *run, a []any) (any, error) { return f(a[0].(string), a[1].(string)), nil }}
}

func canonicalPath(s string) string { return path.Join(s) }

// replace replaces a[1] with a[2] in a[0], at most limit times unless that is negative.
func replace(r *run, a []any, limit float64) string {
	s, old, with := a[0].(string), a[1].(string), a[2].(string)
	count := strings.Count(s, old)
	if limit > -1 && limit < float64(count) {
		count = int(limit)
	}
	r.reserve(len(s) + count*(len(with)-len(old)))
	return strings.Replace(s, old, with, count)
}
