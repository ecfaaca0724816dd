package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
}

type listingKey struct {
	store       registry.Image
	credentials string
	source      Format
	noCache     bool
}

// store returns the repository that holds a query's evidence, with the image's digest.
func (q Query) store() (registry.Image, error) {
	store := registry.Image{Registry: q.Image.Registry, Path: q.Image.Path}
	if q.Repository != "" {
		var err error
		if store, err = registry.ParseImage(q.Repository); err != nil || store.Tag+store.Digest != "" {
			return store, fmt.Errorf("signature repository %.300q is not a repository name", q.Repository)
		}
	}
	// Parsing again keeps a hand-made Image from reaching a URL unchecked.
	return registry.ParseImage(store.Name() + "@" + q.Image.Digest)
}

// sources returns where a query's evidence may be. Bundle stands for all referrers.
func (q Query) sources() []Format {
	switch {
	case q.everything:
		return []Format{SignatureTag, AttestationTag, Bundle}
	case q.SigstoreBundle:
		return []Format{Bundle}
	case q.PredicateType == "":
		return []Format{SignatureTag, Bundle}
	}
	return []Format{AttestationTag, Bundle}
}

// needs reports whether an item is worth downloading. A signature is safely passed over
// on the word of a label. An attestation that is passed over escapes the policy's
// conditions, and labels are often wrong, so only a large one is.
func (q Query) needs(it item) bool {
	large := it.layer.Size > maxPartBytes
	otherType := strings.Contains(it.hint, "://") && it.hint != q.PredicateType && it.hint != SignaturePredicateType
	switch {
	case q.everything || it.err != nil:
		return true
	case it.format == SignatureReferrer:
		return q.OCI11 && !q.SigstoreBundle && q.PredicateType == ""
	case q.PredicateType != "":
		return !large || !otherType
	}
	return it.format != Bundle || q.SigstoreBundle || !large && !otherType
}

// list reads one source, once for all the queries that ask at about the same time.
func (v *Verifier) list(ctx context.Context, q Query, store registry.Image, source Format) (listing, error) {
	key := listingKey{store, q.Credentials.ID(), source, q.NoCache}
	return v.listings.Get(ctx, key, func(ctx context.Context) (cache.Entry[listing], error) {
		read := v.listTag
		if source == Bundle {
			read = v.listReferrers
		}
		items, err := read(ctx, store, q.Credentials, source)
		entry := cache.Entry[listing]{Value: listing{items, v.opts.Now()}, TTL: refusalTTL}
		for _, it := range items {
			entry.Size += 256
			for _, text := range it.layer.Annotations {
				entry.Size += int64(64 + len(text))
			}
			if it.err != nil {
				entry.TTL = 0
			}
		}
		if q.NoCache {
			entry.TTL = 0
		}
		return entry, err
	})
}

func (v *Verifier) listTag(ctx context.Context, store registry.Image, creds registry.Credentials, source Format) (items []item, err error) {
	suffix := map[Format]string{SignatureTag: ".sig", AttestationTag: ".att"}[source]
	store.Tag, store.Digest = registry.EvidenceTag(store.Digest)+suffix, ""
	manifest, err := v.registry.Manifest(ctx, store, creds)
	if errors.Is(err, registry.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, layer := range manifest.Layers {
		items = append(items, item{format: source, layer: layer, hint: layer.Annotations[attestationsHint]})
	}
	return items, nil
}

func (v *Verifier) listReferrers(ctx context.Context, store registry.Image, creds registry.Credentials, _ Format) ([]item, error) {
	referrers, err := v.registry.Referrers(ctx, store, creds)
	if err != nil {
		return nil, err
	}
	found := make([][]item, len(referrers))
	each(referrers, func(i int, referrer registry.Descriptor) {
		// cosign 3.0 lists a bundle under the empty type, and some registries under none.
		kind := cmp.Or(referrer.ArtifactType, emptyType)
		if !referrer.IsIndex() && (kind == emptyType || kind == oci11Type || strings.HasPrefix(kind, bundleType)) {
			found[i] = v.readReferrer(ctx, store, creds, referrer)
		}
	})
	return slices.Concat(found...), nil
}

func (v *Verifier) readReferrer(ctx context.Context, store registry.Image, creds registry.Credentials, referrer registry.Descriptor) (items []item) {
	manifest, err := v.registry.Referrer(ctx, store, creds, referrer)
	if errors.Is(err, registry.ErrNotFound) {
		return nil // deleted, but still listed
	} else if err != nil {
		return []item{{format: Bundle, err: err}}
	}
	for _, layer := range manifest.Layers {
		if strings.HasPrefix(layer.MediaType, bundleType) {
			items = append(items, item{format: Bundle, layer: layer, hint: manifest.Annotations[bundleTypeHint]})
		} else if manifest.Config.MediaType == oci11Type {
			items = append(items, item{format: SignatureReferrer, layer: layer})
		}
	}
	if len(items) > maxReferrerLayers {
		return []item{{format: Bundle, err: &limitError{maxReferrerLayers, "layers"}}}
	}
	return items
}
