package policy

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify/registry"
)

const (
	// maxImages bounds the registry traffic that one object can cause.
	maxImages = 256
	// maxListedImages keeps a denial short.
	maxListedImages = 8
)

// imagePhase is why images are verified.
type imagePhase int

const (
	pinning    imagePhase = iota // to pin those that verify
	deciding                     // to admit or refuse the final object
	inspecting                   // to report on tags as they stand
)

// imageBatch verifies the images of every rule of one evaluation side by side.
type imageBatch struct {
	*evaluation
	phase  imagePhase
	checks []*imageCheck

	// turn is held by the check that is using the evaluation, and released while it waits for a registry.
	turn sync.Mutex
	// resolutions makes each tag resolve once, whichever rules ask.
	resolutions map[registry.Image]*resolution
}

// plannedRule is a rule whose checks are checks[from:to] of its batch, or whose outcome was settled before any.
type plannedRule struct {
	rule     *Rule
	scope    *scope
	settled  outcome
	from, to int
}

// verifyImages runs the image rules. It appends their results, or when pinning changes the object instead.
func (ev *evaluation) verifyImages(phase imagePhase, results []Result) []Result {
	rules := ev.set.candidates(ImageRule, ev.request)
	if len(rules) == 0 || ev.request.Object == nil || phase == pinning && !ev.pinnable() {
		return results
	}
	b := &imageBatch{evaluation: ev, phase: phase}
	planned := make([]plannedRule, 0, len(rules))
	var done *Policy
	for _, rule := range rules {
		if rule.Policy == done {
			continue
		}
		p := plannedRule{rule: rule, from: len(b.checks)}
		p.scope, p.settled = ev.apply(rule, b.plan)
		if p.to = len(b.checks); p.to > p.from && rule.Policy.applyOne {
			done = rule.Policy
		}
		planned = append(planned, p)
	}
	b.run()
	if phase == pinning {
		b.pin()
		return nil
	}
	for _, p := range planned {
		out, enforce := b.conclude(b.checks[p.from:p.to])
		if p.settled.status != "" {
			out, enforce = p.settled, ev.enforcesAnyEntry(p.rule)
		}
		// An update that changes no image is never held up, not even by a rule that could not be evaluated.
		if out.status != "" && (out.status != Error || len(ev.enter(p.rule).imagesToVerify()) > 0) {
			results = append(results, p.scope.result(p.rule, out, enforce))
		}
	}
	return results
}

func (ev *evaluation) enforcesAnyEntry(rule *Rule) bool {
	return slices.ContainsFunc(rule.images, func(e *imageEntry) bool {
		enforce, _ := e.action.in(ev)
		return enforce
	})
}

func (ev *evaluation) pinnable() bool {
	return ev.request.Source != Scan && !ev.ownedByDeployment() && (!ev.engine.PinPodsOnly || ev.request.Kind.Kind == "Pod")
}

// imagesToVerify leaves out what an update does not change: everything if it
// changes no image, and in a Pod, whose containers keep running, each one it leaves alone.
func (s *scope) imagesToVerify() []imageRef {
	refs, old := s.imagesOf(s.object), s.updated()
	if old == nil {
		return refs
	}
	had := map[[3]string]bool{}
	for _, ref := range s.imagesOf(old) {
		had[[3]string{ref.group, ref.name, ref.written}] = true
	}
	changed := slices.DeleteFunc(slices.Clone(refs), func(ref imageRef) bool { return had[[3]string{ref.group, ref.name, ref.written}] })
	if len(changed) == 0 || s.request.Kind.Kind == "Pod" {
		return changed
	}
	return refs
}

// plan adds a check for each image that each entry of the rule selects.
func (b *imageBatch) plan(s *scope) outcome {
	refs := s.imagesToVerify()
	if len(refs) > maxImages {
		return outcome{status: Fail, message: fmt.Sprintf("%s: the object has more than %d images", CouldNotCheck, maxImages)}
	}
	for _, entry := range s.rule.images {
		enforce, err := entry.action.in(s.evaluation)
		if err != nil {
			return errored(err)
		}
		pins := enforce && entry.mutateDigest && b.pinnable()
		var credentials *loginResult
		for _, ref := range refs {
			if ref.err == nil && (!entry.selected.Matches(ref.image) || entry.skipped.Matches(ref.image)) ||
				b.phase == pinning && (!pins || ref.image.Digest != "") {
				continue
			}
			if credentials == nil {
				credentials = &loginResult{}
				credentials.Credentials, credentials.unread = entry.login.credentials(s.evaluation)
			}
			b.checks = append(b.checks, &imageCheck{batch: b, scope: s, entry: entry, ref: ref, login: credentials, enforce: enforce, pins: pins})
		}
	}
	return outcome{}
}

type loginResult struct {
	registry.Credentials
	unread error
}

// run settles what the cache can answer on this goroutine, and the rest side by side.
func (b *imageBatch) run() {
	var waiting []*imageCheck
	for _, check := range b.checks {
		if check.run(); check.wouldWait {
			waiting = append(waiting, check)
		}
	}
	var all sync.WaitGroup
	for i, check := range waiting {
		check.mayWait = true
		run := func() {
			b.turn.Lock()
			defer b.turn.Unlock()
			check.run()
		}
		if i < len(waiting)-1 {
			all.Go(run)
		} else {
			run()
		}
	}
	all.Wait()
}

// pin appends the digest to each reference that an entry verified and none refused.
func (b *imageBatch) pin() {
	settled := map[string]bool{}
	for _, check := range b.checks {
		if check.finding.reason != "" {
			settled[tree.Pointer(check.ref.path...)] = true
		}
	}
	var object any = b.object
	for _, check := range b.checks {
		at := tree.Pointer(check.ref.path...)
		// An extractor may have cut the reference out of a longer string.
		if written, _ := tree.Walk(b.object, check.ref.path).(string); !settled[at] && strings.HasSuffix(written, check.ref.written) {
			object, settled[at] = tree.With(object, check.ref.path, written+"@"+check.image.Digest), true
		}
	}
	b.setObject(object.(Object))
}

// conclude turns one rule's checks into its outcome. The gravest finding
// decides: an enforced one before an audited one, and a refusal before an error.
func (b *imageBatch) conclude(checks []*imageCheck) (out outcome, enforce bool) {
	if len(checks) == 0 {
		return out, false
	}
	out = outcome{status: Pass, details: &Details{Images: make([]ImageVerdict, len(checks))}}
	var lines []string
	gravest := -1
	for i, check := range checks {
		f := check.conclusion()
		out.details.Images[i] = ImageVerdict{
			Container: check.ref.name, Path: check.ref.path, Image: check.ref.written, Digest: check.image.Digest, Reason: f.reason, Detail: f.detail,
		}
		gravity := f.gravity()
		if gravity > 0 {
			if line := check.describe(f); !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
			if check.enforce {
				gravity += 2
			}
		}
		if gravity > gravest {
			gravest, enforce, out.status = gravity, check.enforce, [...]Status{Pass, Error, Fail}[f.gravity()]
		}
	}
	if more := len(lines) - maxListedImages; more > 0 {
		lines = append(lines[:maxListedImages], fmt.Sprintf("and %d more", more))
	}
	out.message = strings.Join(lines, "; ")
	return out, enforce
}
