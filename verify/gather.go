package verify

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/attestgate/attestgate/verify/registry"
)

const (
	// maxParallel bounds the downloads of one source for one query.
	maxParallel = 32
	// maxEvidence and maxEvidenceBytes bound what one query reads from one source.
	maxEvidence      = 1000
	maxEvidenceBytes = 256 << 20
	// largeBytes bounds the large layers being decoded at once, over all queries.
	largeBytes = registry.MaxBlobBytes
	// grace is how long a valid signature waits for the others, so that one that
	// cannot be read does not hide it.
	grace = time.Second
)

// gathering is everything that was found for one query.
type gathering struct {
	findings []*Finding
	// err is the first failure to list or to judge, in an order that does not vary.
	err error
	// listed is when the oldest of the listings was made.
	listed time.Time
}

// gather fetches a query's sources, and the items in each, side by side, and judges them.
func (v *Verifier) gather(ctx context.Context, q Query, store registry.Image, t trust) gathering {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	settled := sync.OnceFunc(func() { time.AfterFunc(grace, cancel) })

	g := gathering{listed: v.opts.Now()}
	var mu sync.Mutex
	var all sync.WaitGroup
	sources := q.sources()
	errs := make([]error, len(sources))
	for i, source := range sources {
		all.Go(func() {
			items, at, err := v.needed(ctx, q, store, source)
			errs[i] = v.named(ctx, store, err)
			findings := make([]*Finding, len(items))
			each(items, func(n int, it item) {
				if findings[n] = v.examine(ctx, q, store, t, it); findings[n].Verified() && q.PredicateType == "" && !q.patient {
					settled()
				}
			})
			mu.Lock()
			defer mu.Unlock()
			if g.findings = append(g.findings, findings...); err == nil && at.Before(g.listed) {
				g.listed = at
			}
		})
	}
	all.Wait()
	slices.SortStableFunc(g.findings, func(a, b *Finding) int {
		return cmp.Or(cmp.Compare(b.Format, a.Format), a.SignedAt.Compare(b.SignedAt), cmp.Compare(a.ID, b.ID))
	})
	for _, f := range g.findings {
		errs = append(errs, f.Err)
	}
	g.err = cmp.Or(errs...)
	return g
}

// each calls do for the elements of a list side by side, and waits for them.
func each[T any](list []T, do func(int, T)) {
	var all sync.WaitGroup
	turns := make(chan struct{}, maxParallel)
	for i, element := range list {
		turns <- struct{}{}
		all.Go(func() {
			defer func() { <-turns }()
			do(i, element)
		})
	}
	all.Wait()
}

// needed returns the items of one source that a query has to read.
func (v *Verifier) needed(ctx context.Context, q Query, store registry.Image, source Format) ([]item, time.Time, error) {
	listed, err := v.list(ctx, q, store, source)
	items := slices.DeleteFunc(slices.Clone(listed.items), func(it item) bool { return !q.needs(it) })
	var total int64
	for _, it := range items {
		if it.layer.Size > 0 && it.layer.Size <= registry.MaxBlobBytes {
			total += it.layer.Size
		}
	}
	if len(items) > maxEvidence || total > maxEvidenceBytes {
		return nil, listed.at, fmt.Errorf("the image has more than %d signatures and attestations, or more than %d bytes of them", maxEvidence, maxEvidenceBytes)
	}
	return items, listed.at, err
}

// examine fetches, parses and judges one item. It never panics.
func (v *Verifier) examine(ctx context.Context, q Query, store registry.Image, t trust, it item) (f *Finding) {
	f = &Finding{Format: it.format, Digest: it.layer.Digest, Err: it.err}
	f.ID = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, it.format, it.layer.Digest, it.layer.Annotations)))
	defer func() {
		if recover() != nil {
			f.Signer, f.Mismatch = "", Unreadable
		}
	}()
	if it.err != nil {
		return f
	}
	layer, err := v.registry.Blob(ctx, store, q.Credentials, it.layer)
	if err != nil && !errors.Is(err, registry.ErrNotFound) {
		f.Err = err
		return f
	}
	if size := int64(len(layer)); size > maxPartBytes {
		if f.Err = v.named(ctx, store, v.large.Acquire(ctx, size)); f.Err != nil {
			return f
		}
		defer v.large.Release(size)
	}
	e := &evidence{Finding: f}
	if it.format == Bundle {
		err = e.readBundle(layer, store.Digest)
	} else {
		err = e.readLegacy(layer, it.layer.Annotations, store.Digest)
	}
	if limit, ok := errors.AsType[*limitError](err); ok {
		f.Err = limit
	} else if err != nil {
		f.Mismatch = Unreadable
	} else if q.Authority != nil {
		f.Mismatch, f.Err = v.check(ctx, e, q, t)
	} else if !e.namesImage {
		f.Mismatch = OtherImage
	}
	if !f.Verified() {
		f.Payload, f.Envelope = nil, nil
	}
	return f
}

// named gives the bare error of a caller that stopped waiting the name of the registry.
func (v *Verifier) named(ctx context.Context, store registry.Image, err error) error {
	if err != nil && err == ctx.Err() { //nolint:errorlint // a wrapped one has its name
		return registry.Unreachable("registry "+v.registry.Host(store), err)
	}
	return err
}
