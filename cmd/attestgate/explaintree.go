package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// branch is a line of a tree, with the lines under it.
type branch struct {
	text  string
	under []*branch
}

func (b *branch) add(format string, args ...any) *branch {
	child := &branch{text: fmt.Sprintf(format, args...)}
	b.under = append(b.under, child)
	return child
}

func (b *branch) write(w io.Writer, indent string) {
	fmt.Fprintln(w, printable(b.text))
	for i, child := range b.under {
		joint, rail := "├─ ", "│  "
		if i == len(b.under)-1 {
			joint, rail = "└─ ", "   "
		}
		fmt.Fprint(w, indent, joint)
		child.write(w, indent+rail)
	}
}

func (e *explanation) tree() *branch {
	top := &branch{text: e.Image}
	top.add("digest %s", e.Digest)
	found := top.add("found")
	if len(e.Evidence) == 0 {
		found.text = "found no signature and no attestation"
	}
	for i, d := range e.Evidence {
		state, claimed := "verified", ""
		if !d.Verified {
			state, claimed = "UNVERIFIED", "claims: "
		}
		piece := found.add("[%d] %s (%s), %s", i+1, d.Kind, d.Format, state)
		if d.Problem != "" {
			piece.add("it %s", d.Problem)
		}
		if d.PredicateType != "" {
			piece.add("%stype %s", claimed, d.PredicateType)
		}
		piece.add("%ssigner %s", claimed, cmp.Or(d.Signer, "is a key, with no certificate"))
		if !d.SignedAt.IsZero() {
			piece.add("%stime %s", claimed, d.SignedAt.Format(time.RFC3339))
		}
		for _, name := range slices.Sorted(maps.Keys(d.Annotations)) {
			piece.add("%sannotation %s=%v", claimed, name, d.Annotations[name])
		}
	}
	for _, d := range e.Wanted {
		what := "a signature"
		if d.PredicateType != "" {
			what = "an attestation of type " + d.PredicateType
		}
		if d.Digest != e.Digest {
			what += " for the platform image " + d.Digest
		}
		wanted := top.add("wanted %s", what)
		wanted.add("with %s", d.Authority)
		outcome := wanted.add("%s", cmp.Or(d.Reason, "met"))
		for _, m := range d.Mismatches {
			outcome.add("[%d] %s", m.Evidence, m.Problem)
		}
	}
	failures := top
	if e.Verdict != "" {
		failures = top.add("%s", e.Verdict)
	}
	for _, failure := range e.Failures {
		failures.add("%s", failure)
	}
	for _, step := range e.Next {
		top.add("next: %s", step)
	}
	return top
}
