package expr

import (
	"errors"
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/blang/semver/v4"

	"github.com/attestgate/attestgate/policy/internal/glob"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

const (
	// regexpCost is the cost of compiling a byte or an instruction of a regular expression during a run.
	regexpCost = 256
	// maxRandomRepeat is how often * and + repeat at most in random().
	maxRandomRepeat = 64
)

var matchFunctions = map[string]function{
	"pattern_match": {"s sn", func(r *run, a []any) (any, error) {
		r.spendMatch(len(a[0].(string)), tree.Text(a[1]))
		return glob.Match(a[0].(string), tree.Text(a[1])), nil
	}},
	"regex_match": {"r sn", func(r *run, a []any) (any, error) {
		re := a[0].(*sizedRegexp)
		r.spendMatch(re.size, tree.Text(a[1]))
		return re.MatchString(tree.Text(a[1])), nil
	}},
	"regex_replace_all":         regexReplace(true),
	"regex_replace_all_literal": regexReplace(false),
	"label_match": {"o o", func(r *run, a []any) (any, error) {
		return r.subset(a[0].(map[string]any), a[1].(map[string]any)), nil
	}},
	"semver_compare": {"s s", func(r *run, a []any) (any, error) {
		r.spend(len(a[1].(string)) * valueCost)
		inRange, err := semver.ParseRange(a[1].(string))
		if err != nil {
			return nil, err
		}
		version, _ := semver.Parse(a[0].(string)) // policies pass tags such as latest, and expect them to count as 0.0.0
		return inRange(version), nil
	}},
	"random": {"s", func(r *run, a []any) (any, error) {
		if a[0] == "" {
			return nil, errors.New("no pattern provided")
		}
		r.spend(len(a[0].(string)) * regexpCost)
		re, err := syntax.Parse(a[0].(string), syntax.Perl)
		if err != nil {
			return nil, err
		}
		var out strings.Builder
		generate(r, &out, re)
		return out.String(), nil
	}},
}

// spendMatch pays for matching, which at worst takes time in proportion to the pattern's size times the text's.
func (r *run) spendMatch(size int, s string) { r.spend(len(s) * (1 + size/2)) }

// sizedRegexp knows its number of instructions, which its length does not tell: a{1000} has a thousand.
type sizedRegexp struct {
	*regexp.Regexp
	size int
}

func compileRegexp(pattern string) (*sizedRegexp, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, err
	}
	re, err := regexp.Compile(pattern)
	return &sizedRegexp{re, len(program.Inst)}, err
}

func regexReplace(expand bool) function {
	return function{"r sn sn", func(r *run, a []any) (any, error) {
		re, s, with := a[0].(*sizedRegexp), tree.Text(a[1]), tree.Text(a[2])
		r.spendMatch(re.size, s)
		references := 0
		if expand {
			references = strings.Count(with, "$")
		}
		if size := len(s); (size+1)*(1+len(with)+references) > maxString { // may be too long: measure it
			re.ReplaceAllStringFunc(s, func(match string) string {
				size += len(with) + (references-1)*len(match)
				r.reserve(size)
				return ""
			})
		}
		if expand {
			return re.ReplaceAllString(s, with), nil
		}
		return re.ReplaceAllLiteralString(s, with), nil
	}}
}

// generate writes a random string that re matches. Go's global source is ChaCha8, seeded by the system.
func generate(r *run, out *strings.Builder, re *syntax.Regexp) {
	r.spend(valueCost + len(re.Rune))
	repeat := func(least, most int) {
		for range least + rand.N(most-least+1) {
			generate(r, out, re.Sub[0])
		}
	}
	switch re.Op {
	case syntax.OpLiteral:
		out.WriteString(string(re.Rune))
	case syntax.OpCharClass:
		out.WriteRune(randomRune(re.Rune))
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		out.WriteRune(randomRune([]rune{'!', '~'}))
	case syntax.OpAlternate:
		generate(r, out, re.Sub[rand.N(len(re.Sub))])
	case syntax.OpQuest:
		repeat(0, 1)
	case syntax.OpStar:
		repeat(0, maxRandomRepeat)
	case syntax.OpPlus:
		repeat(1, maxRandomRepeat)
	case syntax.OpRepeat:
		if re.Max < 0 {
			repeat(re.Min, re.Min+maxRandomRepeat)
		} else {
			repeat(re.Min, re.Max)
		}
	default:
		for _, sub := range re.Sub {
			generate(r, out, sub)
		}
	}
}

// randomRune picks evenly from ranges, which holds the first and last rune of each.
func randomRune(ranges []rune) (picked rune) {
	var total rune
	for i := 0; i < len(ranges); i += 2 {
		size := ranges[i+1] - ranges[i] + 1
		total += size
		if n := rand.N(total); n < size {
			picked = ranges[i] + n
		}
	}
	return picked
}
