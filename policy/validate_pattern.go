package policy

import (
	"errors"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/internal/pattern"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

func compileAlternatives(node any) (patterns []pattern.Pattern, err error) {
	for _, item := range tree.List(node) {
		compiled, err := pattern.Compile(item)
		if err != nil {
			return nil, err
		}
		patterns = append(patterns, compiled)
	}
	if len(patterns) == 0 {
		return nil, errors.New("must be a list of patterns")
	}
	return patterns, nil
}

func (w wording) lead(s *scope) string {
	message := w.message.Lenient(s)
	switch {
	case message == "":
		return "validation error: "
	case strings.HasSuffix(message, "."):
		return "validation error: " + message + " "
	}
	return "validation error: " + message + ". "
}

func (s *scope) compare(p pattern.Pattern) *pattern.Mismatch {
	if s.denials != nil {
		return pattern.Survey(&s.meter, p, s.currentSubject())
	}
	return pattern.Match(&s.meter, p, s.currentSubject())
}

func (w wording) matchOne(compiled late[pattern.Pattern], at *field.Path) body {
	return func(s *scope) outcome {
		if s.request.Object == nil {
			return outcome{}
		}
		p, err := compiled(s)
		if err != nil {
			return errored(err)
		}
		m := s.compare(p)
		switch {
		case m == nil:
			return outcome{status: Pass}
		case m.Skipped:
			return outcome{status: Skip, message: "conditional anchor mismatch at path " + m.Path()}
		}
		if s.denials != nil {
			s.noteDenials(at.String(), m.Places...)
		}
		path := m.Path()
		return outcome{Fail, w.lead(s) + "rule " + w.rule + " failed at path " + path, s.located(path, m.Found)}
	}
}

func (w wording) matchAny(compiled late[[]pattern.Pattern], at *field.Path) body {
	return func(s *scope) outcome {
		if s.request.Object == nil {
			return outcome{}
		}
		patterns, err := compiled(s)
		if err != nil {
			return errored(err)
		}
		mismatches := make([]*pattern.Mismatch, 0, 4)
		for _, p := range patterns {
			m := s.compare(p)
			if m == nil {
				return outcome{status: Pass}
			}
			mismatches = append(mismatches, m)
		}
		out := outcome{status: Skip, message: "conditional anchor mismatch"}
		for i, m := range mismatches {
			if m.Skipped {
				continue
			}
			path := m.Path()
			if out.status == Skip {
				out = outcome{Fail, strings.TrimSuffix(w.lead(s), " "), s.located(path, m.Found)}
			}
			// Every alternative counts: one that only asks for a label would never get worse.
			if s.denials != nil {
				s.noteDenials(at.Index(i).String(), m.Places...)
			}
			out.message += " rule " + w.rule + "[" + strconv.Itoa(i) + "] failed at path " + path
		}
		return out
	}
}
