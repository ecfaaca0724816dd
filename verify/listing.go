package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/verify/registry"
)

const (
	bundleType       = "application/vnd.dev.sigstore.bundle"
	oci11Type        = "application/vnd.dev.cosign.artifact.sig.v1+json"
	emptyType        = "application/vnd.oci.empty.v1+json"
	bundleTypeHint   = "dev.sigstore.bundle.predicateType"
	attestationsHint = "predicateType"
	// maxReferrerLayers allows for cosign 2, which repeats earlier signatures in each referrer.
	maxReferrerLayers = maxProofs
)

// item is a layer that may hold a signature or an attestation.
type item struct {
	format Format
	layer  registry.Descriptor
	// hint is the predicate type on its label, which nobody signed.
	hint string
	// err is set instead if its manifest could not be read.
	err error
}

// listing is what one source held for a digest at one time.
type listing struct {
	items []item
	at    time.Time
	err   error
}

func (l listing) tooLarge() bool { return errors.Is(l.err, registry.ErrTooLarge) }

type listingKey struct {
	store       registry.Image
	credentials string
	source      Format
	limit       int64
	noCache     bool
}

// sources returns where the evidence may be; Bundle stands for all referrers. One signature
// is enough, so each source is read by itself, but attestations count only all together.
func (s *search) sources() [][]Format {
	switch {
	case s.listsAll():
		return [][]Format{{SignatureTag}, {AttestationTag}, {Bundle}}
	case s.SigstoreBundle:
		return [][]Format{{Bundle}}
	case s.PredicateType == "":
		return [][]Format{{SignatureTag}, {Bundle}}
	}
	return [][]Format{{AttestationTag, Bundle}}
}

func (s *search) listsAll() bool { return s.inspect && s.Authority == nil }

// needs reports whether an item is worth downloading. A signature is safely passed over
// on the word of a label. An attestation that is passed over escapes the policy's
// conditions, and labels are often wrong, so only a large one is.
func (s *search) needs(it item) bool {
	large := it.layer.Size > maxPartBytes
	otherType := strings.Contains(it.hint, "://") && it.hint != s.PredicateType && it.hint != SignaturePredicateType
	switch {
	case s.listsAll() || it.err != nil:
		return true
	case it.format == SignatureReferrer:
		return s.OCI11 && !s.SigstoreBundle && s.PredicateType == ""
	case s.PredicateType != "":
		return !large || !otherType
	}
	return it.format != Bundle || s.SigstoreBundle || !large && !otherType
}

// listAll reads sources side by side. A listing's size is not known beforehand, so one
// that turns out large is read again, once there is room for it.
func (s *search) listAll(ctx context.Context, sources []Format) ([]listing, func()) {
	listings := make([]listing, len(sources))
	for limit := int64(smallBytes); ; limit *= 8 {
		release, err := s.v.listed.take(ctx, s.host, limit)
		if err != nil {
			return []listing{{err: err}}, release
		}
		each(sources, func(i int, source Format) {
			if limit == smallBytes || listings[i].tooLarge() {
				listings[i] = s.list(ctx, source, limit)
			}
		})
		if limit >= registry.MaxListingBytes || !slices.ContainsFunc(listings, listing.tooLarge) {
			return listings, release
		}
		release()
	}
}

// list reads one source, once for all the queries that ask at about the same time.
func (s *search) list(ctx context.Context, source Format, limit int64) listing {
	key := listingKey{s.store, s.Credentials.ID(), source, limit, s.NoCache}
	listed, err := s.v.listings.Get(ctx, key, func(ctx context.Context) (cache.Entry[listing], error) {
		read := s.listTag
		if source == Bundle {
			read = s.listReferrers
		}
		items, size, err := read(ctx, source, limit)
		entry := cache.Entry[listing]{Value: listing{items, s.v.opts.Now(), err}, TTL: refusalTTL, Size: size + 512*int64(len(items))}
		if s.NoCache || err != nil && !entry.Value.tooLarge() || slices.ContainsFunc(items, func(it item) bool { return it.err != nil }) {
			entry.TTL = 0
		}
		return entry, nil
	})
	listed.err = cmp.Or(s.v.registry.Named(ctx, s.store, err), listed.err)
	return listed
}

func (s *search) listTag(ctx context.Context, source Format, limit int64) (items []item, size int64, err error) {
	tag, suffix := s.store, map[Format]string{SignatureTag: ".sig", AttestationTag: ".att"}[source]
	tag.Tag, tag.Digest = registry.EvidenceTag(tag.Digest)+suffix, ""
	manifest, err := s.v.registry.Manifest(ctx, tag, s.Credentials, limit)
	if errors.Is(err, registry.ErrNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	for _, layer := range manifest.Layers {
		items = append(items, item{format: source, layer: layer, hint: layer.Annotations[attestationsHint]})
	}
	return items, int64(len(manifest.Raw)), nil
}

func (s *search) listReferrers(ctx context.Context, _ Format, limit int64) ([]item, int64, error) {
	referrers, err := s.v.registry.Referrers(ctx, s.store, s.Credentials, limit)
	if err != nil {
		return nil, 0, err
	}
	var size atomic.Int64
	found := make([][]item, len(referrers))
	each(referrers, func(i int, referrer registry.Descriptor) {
		// cosign 3.0 lists a bundle under the empty type, and some registries under none.
		kind := cmp.Or(referrer.ArtifactType, emptyType)
		if referrer.IsIndex() || kind != emptyType && kind != oci11Type && !strings.HasPrefix(kind, bundleType) || size.Load() > limit {
			return
		}
		// One that is not found was deleted, but is still listed.
		if manifest, err := s.v.registry.Referrer(ctx, s.store, s.Credentials, referrer); err == nil {
			if found[i] = itemsOf(manifest); found[i] != nil {
				size.Add(int64(len(manifest.Raw)))
			}
		} else if !errors.Is(err, registry.ErrNotFound) {
			found[i] = []item{{format: Bundle, err: err}}
		}
	})
	if size.Load() > limit {
		return nil, 0, fmt.Errorf("the image's referrers are %w: more than %d bytes", registry.ErrTooLarge, limit)
	}
	return slices.Concat(found...), size.Load(), nil
}

func itemsOf(referrer *registry.Manifest) (items []item) {
	for _, layer := range referrer.Layers {
		if strings.HasPrefix(layer.MediaType, bundleType) {
			items = append(items, item{format: Bundle, layer: layer, hint: referrer.Annotations[bundleTypeHint]})
		} else if referrer.Config.MediaType == oci11Type {
			items = append(items, item{format: SignatureReferrer, layer: layer})
		}
	}
	if len(items) > maxReferrerLayers {
		return []item{{format: Bundle, err: &limitError{maxReferrerLayers, "layers"}}}
	}
	return items
}
