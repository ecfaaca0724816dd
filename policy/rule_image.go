package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/match"
	"github.com/attestgate/attestgate/policy/internal/template"
	"github.com/attestgate/attestgate/policy/internal/tree"
)

// The policy annotations that change how evidence is judged. As annotations, they leave the policy loadable elsewhere.
const (
	annotationPrefix    = "attestgate.io/"
	newestAnnotation    = annotationPrefix + "newest-attestation"
	maxAgeAnnotation    = annotationPrefix + "max-attestation-age"
	platformsAnnotation = annotationPrefix + "accept-signed-platforms"
)

// evidenceRules holds what those annotations ask for.
type evidenceRules struct {
	newest, platforms bool
	maxAge            time.Duration
}

func (c *compiler) evidenceRules(annotations map[string]string) (rules evidenceRules) {
	for key, value := range annotations {
		path := field.NewPath("metadata", "annotations").Key(key)
		var err error
		switch {
		case key == newestAnnotation:
			rules.newest, err = strconv.ParseBool(value)
		case key == platformsAnnotation:
			rules.platforms, err = strconv.ParseBool(value)
		case key == maxAgeAnnotation:
			if rules.maxAge, err = time.ParseDuration(value); err == nil && rules.maxAge <= 0 {
				err = fmt.Errorf("%s is not a positive duration", value)
			}
		case strings.HasPrefix(key, annotationPrefix):
			c.errs = append(c.errs, field.NotSupported(path, key, []string{newestAnnotation, maxAgeAnnotation, platformsAnnotation}))
		}
		c.check(path, err)
	}
	return rules
}

// imageEntry is one compiled entry of verifyImages.
type imageEntry struct {
	selected, skipped match.Images
	action            failureAction
	login             *login
	evidence          evidenceRules

	// signatures is nil if the entry asks for none.
	signatures   late[*demand]
	attestations []attestation
	deny         *cond.Conditions
	denyMessage  *template.Text
	// fields are those of a predicate that the entry reads, as verify.Query takes them.
	fields string

	mutateDigest, verifyDigest, required, useCache, oci11, bundlesOnly bool
}

type attestation struct {
	name       string
	demand     late[*demand]
	conditions []*cond.Conditions
}

func (e *imageEntry) asksForEvidence() bool { return e.signatures != nil || len(e.attestations) > 0 }

func (c *compiler) imageRule(rule *Rule, path *field.Path) {
	rule.Type = ImageRule
	c.variables.defined = append(c.variables.defined, "image")
	for i := range rule.Spec.VerifyImages {
		rule.images = append(rule.images, c.imageEntry(&rule.Spec.VerifyImages[i], path.Index(i)))
	}
}

func (c *compiler) imageEntry(w *api.ImageVerification, path *field.Path) *imageEntry {
	references := w.ImageReferences
	if w.Image != "" {
		references = append([]string{w.Image}, references...)
	}
	if len(references) == 0 {
		c.errs = append(c.errs, field.Required(path.Child("imageReferences"), ""))
	}
	if strings.Contains(strings.Join(references, "")+strings.Join(w.SkipImageReferences, ""), "{{") {
		c.forbid(path.Child("imageReferences"), "variables are not allowed in image patterns")
	}
	if strings.EqualFold(w.Type, "Notary") {
		c.forbid(path.Child("type"), "attestgate does not support type Notary")
		return &imageEntry{}
	}
	e := &imageEntry{
		selected: match.CompileImages(references, false), skipped: match.CompileImages(w.SkipImageReferences, true),
		action:       c.failureAction(w.FailureAction, nil, c.action, path, "failure"),
		login:        c.login(w.ImageRegistryCredentials, path.Child("imageRegistryCredentials")),
		evidence:     c.evidence,
		mutateDigest: ptr.Deref(w.MutateDigest, true), verifyDigest: ptr.Deref(w.VerifyDigest, true),
		required: ptr.Deref(w.Required, true), useCache: ptr.Deref(w.UseCache, true), oci11: w.CosignOCI11,
		bundlesOnly: c.choice(path.Child("type"), w.Type, "Cosign", "SigstoreBundle") == "SigstoreBundle",
	}
	older := olderAttestor(w)
	signers := trust{Attestors: slices.Concat(w.Attestors, older), Annotations: w.Annotations, Repository: w.Repository}
	// In the older spelling, the one attestor signs the attestations if there are any, and otherwise the image.
	if len(w.Attestors) > 0 || len(older) > 0 && len(w.Attestations) == 0 {
		e.signatures = c.demand(signers, path)
	}
	for i, a := range w.Attestations {
		e.attestations = append(e.attestations, c.attestation(a, signers, path.Child("attestations").Index(i)))
	}
	if v := w.Validate; v != nil && v.Deny != nil {
		if len(e.attestations) == 0 {
			c.forbid(path.Child("validate"), "has no attestation to read")
		}
		e.deny = c.conditionTree(c.decode(v.Deny.Conditions, path), path.Child("validate", "deny", "conditions"), restricts)
		e.denyMessage = c.text(v.Message, path.Child("validate", "message"))
	}
	e.fields = c.predicateFields(e)
	if len(w.Annotations) > 0 && e.signatures == nil {
		c.forbid(path.Child("annotations"), "only a signature carries annotations, and the entry asks for none")
	}
	return e
}

// olderAttestor reads key, subject, issuer and their like, written directly in an entry.
func olderAttestor(w *api.ImageVerification) (sets []api.AttestorSet) {
	if w.Key != "" {
		sets = append(sets, api.AttestorSet{Entries: []api.Attestor{{Keys: &api.KeyAttestor{PublicKeys: w.Key}}}})
	}
	if w.Subject+w.Issuer+w.Roots != "" || len(w.AdditionalExtensions) > 0 {
		keyless := &api.KeylessAttestor{Subject: w.Subject, Issuer: w.Issuer, Roots: w.Roots, AdditionalExtensions: w.AdditionalExtensions}
		sets = append(sets, api.AttestorSet{Entries: []api.Attestor{{Keyless: keyless}}})
	}
	return sets
}

func (c *compiler) attestation(w api.Attestation, signers trust, path *field.Path) attestation {
	if signers.PredicateType = cmp.Or(w.Type, w.PredicateType); signers.PredicateType == "" {
		c.errs = append(c.errs, field.Required(path.Child("type"), ""))
	}
	if len(w.Attestors) > 0 {
		signers.Attestors = w.Attestors
		if strings.Contains(tree.Text(c.tree(w.Attestors, path)), `"annotations":`) {
			c.forbid(path.Child("attestors"), "annotations: only a signature carries them, not an attestation")
		}
	} else if len(signers.Attestors) == 0 {
		c.errs = append(c.errs, field.Required(path.Child("attestors"), "an attestation with no attestor would trust anyone"))
	}
	a := attestation{name: w.Name, demand: c.demand(signers, path)}
	c.variables.defined = append(c.variables.defined, w.Name)
	c.variables.anyName = true
	for i, conditions := range w.Conditions {
		at := path.Child("conditions").Index(i)
		a.conditions = append(a.conditions, c.conditionTree(c.tree(conditions, at), at, admits))
	}
	c.variables.anyName = false
	return a
}
