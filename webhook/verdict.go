package webhook

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/attestgate/attestgate/policy"
)

const (
	// maxMessageBytes bounds what one rule says, and maxDenialBytes roughly what all do.
	maxMessageBytes = 8 << 10
	maxDenialBytes  = 64 << 10
	// The API server shows 4,096 characters of warnings in all, and drops the rest.
	maxWarningBytes = 1 << 10
	maxWarnings     = 32
)

// verdict turns results into an answer.
func verdict(request *policy.Request, results []policy.Result) response {
	var blocking []*policy.Result
	var warnings []string
	for i := range results {
		switch result := &results[i]; {
		case result.Blocks():
			blocking = append(blocking, result)
		case warns(result) && len(warnings) < maxWarnings:
			warnings = append(warnings, warning("policy "+result.Rule.Policy.Name+"."+result.Rule.Name+": "+result.Text()))
		}
	}
	answer := response{Allowed: true}
	if blocking != nil {
		answer = denied(denial(request, blocking))
	}
	answer.Warnings = warnings
	return answer
}

// warns reports whether the client is told of a result that does not block.
func warns(result *policy.Result) bool {
	rule := result.Rule
	switch result.Status {
	case policy.Error:
		return result.Enforce || rule.Policy.EmitWarning || rule.Type != policy.ValidateRule
	case policy.Fail:
		return rule.Policy.EmitWarning || rule.Type == policy.ImageRule
	case policy.Pass:
		return rule.Policy.EmitWarning && rule.Type == policy.MutateRule
	}
	return false
}

// warning returns text as one line, since the API server discards a warning with a control character.
func warning(text string) string {
	words := strings.FieldsFunc(clip(text, maxWarningBytes), func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' })
	return strings.Join(words, " ")
}

// denial lists the violations as YAML, sorted by policy and rule. It is written by
// hand because a YAML library costs as much as the rest of the admission.
func denial(request *policy.Request, blocking []*policy.Result) string {
	byName := func(a, b *policy.Result) int {
		return cmp.Or(strings.Compare(a.Rule.Policy.Name, b.Rule.Policy.Name), strings.Compare(a.Rule.Name, b.Rule.Name))
	}
	slices.SortStableFunc(blocking, byName)
	var text strings.Builder
	text.Grow(min(384*len(blocking)+128, maxDenialBytes))
	write := func(parts ...string) {
		for _, part := range parts {
			text.WriteString(part)
		}
	}
	write("\n\nresource ", request.Kind.Kind, "/", request.Namespace, "/", request.Name, " was blocked due to the following policies\n\n")
	for i := 0; i < len(blocking); i++ {
		if text.Len() > maxDenialBytes {
			write(fmt.Sprintf("# and %d more\n", len(blocking)-i))
			break
		}
		rule, message := blocking[i].Rule, blocking[i].Message
		if i == 0 || blocking[i-1].Rule.Policy.Name != rule.Policy.Name {
			write(scalar(rule.Policy.Name, false), ":\n")
		}
		// A Policy and a ClusterPolicy may share their names.
		for ; i+1 < len(blocking) && byName(blocking[i], blocking[i+1]) == 0; i++ {
			message += "; " + blocking[i+1].Message
		}
		write("  ", scalar(rule.Name, false), ": ", scalar(strings.TrimSpace(clip(message, maxMessageBytes)), true), "\n")
	}
	return text.String()
}

// scalar writes text in the plainest YAML style that reads back as the same string.
func scalar(text string, isValue bool) string {
	multiline := false
	for _, r := range text {
		switch {
		case ' ' <= r && r <= '~':
		case r == '\n' && isValue:
			multiline = true
		case !unicode.IsPrint(r):
			return strconv.Quote(text)
		}
	}
	switch {
	case multiline:
		return "|-\n    " + strings.ReplaceAll(text, "\n", "\n    ")
	case text == "" || !unicode.IsLetter(rune(text[0])) || strings.HasSuffix(text, ":") || strings.HasSuffix(text, " "),
		strings.Contains(text, ": ") || strings.Contains(text, " #"),
		len(text) <= 5 && slices.Contains(yamlKeywords, strings.ToLower(text)):
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return text
}

var yamlKeywords = []string{"y", "n", "yes", "no", "on", "off", "true", "false", "null"}

// clip returns valid text of about limit bytes at most.
func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}
