package policy

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
)

// maxDetailBytes keeps each image's part of a denial to a line or two.
const maxDetailBytes = 400

var errWouldWait = errors.New("the answer is not cached")

// finding is why an image does not pass. The zero value is a pass.
type finding struct {
	reason Reason
	detail string
}

func couldNotCheck(err error) finding { return finding{CouldNotCheck, err.Error()} }

// gravity puts a refusal above an error, which failurePolicy may excuse, and that above a pass.
func (f finding) gravity() int {
	switch f.reason {
	case "":
		return 0
	case CouldNotCheck:
		return 1
	}
	return 2
}

func (f finding) or(other finding) finding {
	if other.gravity() > f.gravity() {
		return other
	}
	return f
}

// imageCheck holds one image to one verifyImages entry. It first runs without
// waiting; if the cache lacks an answer, it runs again with mayWait.
type imageCheck struct {
	batch *imageBatch
	scope *scope
	entry *imageEntry
	ref   imageRef
	login *loginResult
	// pins is set if the mutating phase should have pinned the image.
	enforce, pins bool

	mayWait, wouldWait bool
	// recheck asks for evidence that is newer than a cached pass, and passed says that there was one.
	recheck, passed bool

	image   registry.Image
	finding finding
}

func (c *imageCheck) run() {
	defer func() {
		if fault := recover(); fault != nil {
			c.finding = couldNotCheck(faultOf(fault))
		}
	}()
	c.batch.meter.NextRule()
	c.image, c.finding, c.recheck = c.ref.image, finding{}, false
	if c.ref.err != nil {
		c.finding = couldNotCheck(c.ref.err)
		return
	}
	if !c.entry.asksForEvidence() && c.batch.phase == deciding {
		return
	}
	if err := c.resolve(); err != nil {
		c.finding = couldNotCheck(explainLogin(err, c.login.unread))
		return
	}
	c.finding = c.judge(c.image)
	// A pass is cached for long, so a second signature or a newer attestation may be missing from it.
	if c.finding.gravity() == 2 && c.passed {
		c.recheck = true
		// An outage now does not turn the refusal into an error.
		if again := c.judge(c.image); again.reason != CouldNotCheck {
			c.finding = again
		}
	}
	// What a trusted signer says against the index stands.
	if c.finding.gravity() == 2 && c.finding.reason != ConditionFailed && c.entry.evidence.platforms {
		c.finding = c.judgePlatforms(c.finding)
	}
}

// wait runs a registry call while other checks take their turn.
func (c *imageCheck) wait(call func() error) error {
	if c.batch.engine.Verifier == nil {
		return errNoRegistry
	}
	if !c.mayWait {
		c.wouldWait = true
		return errWouldWait
	}
	c.batch.turn.Unlock()
	defer c.batch.turn.Lock()
	return call()
}

func (c *imageCheck) resolve() error {
	if c.image.Digest != "" {
		return nil
	}
	b := c.batch
	tag := registry.Image{Registry: c.image.Registry, Path: c.image.Repository(), Tag: c.image.Identifier()}
	if b.resolutions == nil {
		b.resolutions = map[registry.Image]*resolution{}
	}
	if b.resolutions[tag] == nil {
		b.resolutions[tag] = &resolution{failures: map[string]error{}}
	}
	r, login := b.resolutions[tag], c.login.ID()
	return c.wait(func() error {
		r.Lock()
		defer r.Unlock()
		if r.digest == "" && r.failures[login] == nil {
			// An earlier digest is good only for pinning: otherwise the node would pull another.
			resolved, err := b.engine.Verifier.Resolve(b.ctx, c.ref.image, c.login.Credentials, b.phase != pinning)
			if r.failures[login] = err; err == nil {
				r.digest = resolved.Digest
			}
		}
		c.image.Digest = r.digest
		return r.failures[login]
	})
}

// resolution is a tag's one digest. A failure counts only for the credentials that met it,
// or a rule with no login would turn the others' refusals into errors.
type resolution struct {
	sync.Mutex
	digest   string
	failures map[string]error
}

func (c *imageCheck) query(image registry.Image, d *demand, a *attestor) verify.Query {
	query := verify.Query{
		Image: image, Credentials: c.login.Credentials, PredicateType: d.predicateType, Repository: a.repository,
		OCI11: c.entry.oci11, SigstoreBundle: c.entry.bundlesOnly, NoCache: !c.entry.useCache, Recheck: c.recheck,
	}
	if d.predicateType != "" {
		query.Fields = c.entry.fields
	}
	return query
}

func (c *imageCheck) ask(query verify.Query) (result *verify.Result, err error) {
	verifier := c.batch.engine.Verifier
	if verifier != nil {
		result = verifier.Cached(query)
	}
	if result == nil {
		err = c.wait(func() (err error) {
			result, err = verifier.Verify(c.batch.ctx, query)
			return err
		})
	}
	if err != nil {
		return nil, explainLogin(err, c.login.unread)
	}
	c.passed = c.passed || result.Verified()
	return result, nil
}

// judgePlatforms accepts a refused index if every image in it has the evidence.
func (c *imageCheck) judgePlatforms(refusal finding) finding {
	var platforms []registry.Platform
	err := c.wait(func() (err error) {
		platforms, err = c.batch.engine.Verifier.Registry().Platforms(c.batch.ctx, c.image, c.login.Credentials)
		return err
	})
	if err != nil {
		return couldNotCheck(err)
	}
	if len(platforms) == 0 {
		return refusal
	}
	var worst finding
	for _, platform := range platforms {
		c.prefetch(c.scope, c.image.WithDigest(platform.Digest))
	}
	for _, platform := range platforms {
		f := c.judge(c.image.WithDigest(platform.Digest))
		f.detail = "platform " + platform.Name + " of the index: " + f.detail
		worst = worst.or(f)
	}
	return worst
}

// conclusion adds what depends on the other checks and on the reference's form.
func (c *imageCheck) conclusion() finding {
	f, b := c.finding, c.batch
	if c.ref.err != nil {
		return f
	}
	if c.entry.required && !c.entry.asksForEvidence() && !slices.ContainsFunc(b.checks, func(other *imageCheck) bool {
		return other.entry.asksForEvidence() && other.finding.reason == "" && slices.Equal(other.ref.path, c.ref.path)
	}) {
		f = f.or(finding{Unsigned, "the entry requires a verified image, and no entry with attestors verified this one"})
	}
	if c.ref.image.Digest != "" || b.phase != deciding || b.ownedByDeployment() {
		return f
	}
	if c.pins && f.reason == "" {
		return finding{NotPinned, "it verifies, but was not pinned a moment earlier: try again, or write its digest"}
	}
	if c.entry.verifyDigest && !c.entry.mutateDigest {
		return f.or(finding{NotPinned, "write the image with its digest"})
	}
	return f
}

func (c *imageCheck) describe(f finding) string {
	holder := "container"
	if c.ref.group == "volumes" {
		holder = "volume"
	}
	line := fmt.Sprintf("%s %s: image %s: %s", holder, tree.Brief(c.ref.name), tree.Clip(c.ref.written, maxDetailBytes), f.reason)
	if f.detail != "" {
		line += " (" + tree.Clip(f.detail, maxDetailBytes) + ")"
	}
	return line
}
