package verify

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/attestgate/attestgate/verify/registry"
)

const (
	// maxParallel bounds the downloads of one source for one query.
	maxParallel = 32
	// maxEvidence and maxEvidenceBytes bound what one query reads from one source.
	maxEvidence      = 1000
	maxEvidenceBytes = 256 << 20
	// grace is how long a valid signature waits for the others, so that one that
	// cannot be read does not hide it.
	grace = time.Second
)

// search is one attempt to answer a query. With no Authority, it only lists.
type search struct {
	Query
	v *Verifier
	// store is the repository that holds the evidence, with the image's digest, and host is where it is read.
	store registry.Image
	host  string
	trust trust
	// inspect waits for all evidence, and keeps what each piece says.
	inspect bool
	// decoded is the memory that the verified predicates take.
	decoded atomic.Int64

	mu       sync.Mutex
	listedAt []time.Time
}

// gather fetches the sources, and the items in each, side by side, and judges them. The
// error is the first failure to list or to judge, in an order that does not vary.
func (s *search) gather(ctx context.Context) ([]*Finding, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	signed := sync.OnceFunc(func() {
		if s.PredicateType == "" && !s.inspect {
			time.AfterFunc(grace, cancel)
		}
	})
	groups := s.sources()
	found, errs := make([][]*Finding, len(groups)), make([]error, len(groups))
	each(groups, func(i int, sources []Format) { found[i], errs[i] = s.read(ctx, sources, signed) })
	findings := slices.Concat(found...)
	slices.SortStableFunc(findings, func(a, b *Finding) int {
		return cmp.Or(cmp.Compare(b.Format, a.Format), a.SignedAt.Compare(b.SignedAt), cmp.Compare(a.ID, b.ID))
	})
	for _, f := range findings {
		errs = append(errs, f.Err)
	}
	return findings, cmp.Or(errs...)
}

// read judges the items of some sources, and holds room for them from before they are
// fetched until they are decoded.
func (s *search) read(ctx context.Context, sources []Format, signed func()) (findings []*Finding, err error) {
	listings, release := s.listAll(ctx, sources)
	defer release()
	var items []item
	var size int64
	for _, listed := range listings {
		needed, bytes, failed := s.needed(listed)
		items, size, err = append(items, needed...), size+bytes, cmp.Or(err, failed)
		s.mu.Lock()
		s.listedAt = append(s.listedAt, listed.at)
		s.mu.Unlock()
	}
	release, full := s.v.layers.take(ctx, s.host, size)
	defer release()
	if full != nil {
		return nil, full
	}
	// Layers that do not all fit the room take turns in it.
	turns := semaphore.NewWeighted(registry.MaxBlobBytes)
	findings = make([]*Finding, len(items))
	each(items, func(i int, it item) {
		if it.err == nil && it.layer.Size > smallBytes {
			if it.err = s.v.registry.Named(ctx, s.store, turns.Acquire(ctx, it.layer.Size)); it.err == nil {
				defer turns.Release(it.layer.Size)
			}
		}
		if findings[i] = s.examine(ctx, it); findings[i].Verified() {
			signed()
		}
	})
	if err != nil || slices.ContainsFunc(findings, func(f *Finding) bool { return f.Err != nil }) {
		return findings, err
	}
	return findings, s.decodeStatements(ctx, findings)
}

// each calls do for the elements of a list side by side, and waits for them.
func each[T any](list []T, do func(int, T)) {
	if len(list) == 1 {
		do(0, list[0])
		return
	}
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

// needed returns the items of one source that have to be read, and the size of their layers.
func (s *search) needed(listed listing) (items []item, size int64, err error) {
	for _, it := range listed.items {
		if !s.needs(it) {
			continue
		}
		limit := registry.MaxBlobBytes
		if it.format == SignatureTag || it.format == SignatureReferrer {
			limit = maxPartBytes
		}
		if it.layer.Size > int64(limit) {
			it.err = &limitError{limit, "bytes"}
		} else {
			size += max(it.layer.Size, 0)
		}
		items = append(items, it)
	}
	if len(items) > maxEvidence || size > maxEvidenceBytes {
		return nil, 0, fmt.Errorf("the image has more than %d signatures and attestations, or more than %d bytes of them", maxEvidence, maxEvidenceBytes)
	}
	return items, size, listed.err
}

// examine fetches, parses and judges one item. It never panics.
func (s *search) examine(ctx context.Context, it item) (f *Finding) {
	f = &Finding{Format: it.format, Digest: it.layer.Digest, Err: it.err}
	f.ID = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, it.format, it.layer.Digest, it.layer.Annotations)))
	defer func() {
		if recover() != nil {
			f.Signer, f.Mismatch = "", Unreadable
		}
		if !s.inspect || !f.Verified() {
			f.Payload, f.Envelope = nil, nil
		}
		if !s.inspect {
			f.Annotations, f.Certificate, f.LogEntry, f.Timestamp = nil, nil, nil, nil
		}
	}()
	if it.err != nil {
		return f
	}
	layer, err := s.v.registry.Blob(ctx, s.store, s.Credentials, it.layer)
	if err != nil && !errors.Is(err, registry.ErrNotFound) {
		f.Err = err
		return f
	}
	e := &evidence{Finding: f, digest: s.store.Digest}
	if err = checkDensity(layer); err == nil && it.format == Bundle {
		err = e.readBundle(layer)
	} else if err == nil {
		err = e.readLegacy(layer, it.layer.Annotations)
	}
	if limit, ok := errors.AsType[*limitError](err); ok {
		f.Err = limit
	} else if err != nil {
		f.Mismatch = Unreadable
	} else if s.Authority != nil {
		f.Mismatch, f.Err = s.check(ctx, e)
	} else if !e.namesImage {
		f.Mismatch = OtherImage
	}
	if f.Verified() && s.PredicateType != "" {
		f.Err = s.keepStatement(f)
	}
	if f.Verified() && s.inspect && it.format == Bundle {
		f.Envelope = envelopeOf(layer)
	}
	return f
}
