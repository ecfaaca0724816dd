package verify

import (
	"bytes"
	"context"
	"math"
	"runtime/debug"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/attestgate/attestgate/cache"
	"github.com/attestgate/attestgate/verify/registry"
)

// smallBytes holds the evidence of a usual image many times over. So little never waits for room.
const smallBytes = 256 << 10

// room bounds the memory that all checks together hold for one purpose. A check takes
// each kind once, in the order listings, layers, trees, so none waits for itself.
type room struct {
	all *semaphore.Weighted
	// A registry has only a share, so that one that stalls leaves room for the others.
	share  int64
	shares *cache.Cache[string, *semaphore.Weighted]
}

func newRoom(all, share int64) room {
	return room{semaphore.NewWeighted(all), share, cache.New[string, *semaphore.Weighted](cache.Options{})}
}

// take waits until size bytes are free, or a whole share if that is less. Call release even after an error.
func (r room) take(ctx context.Context, host string, size int64) (release func(), err error) {
	if release, size = func() {}, min(size, r.share); size <= smallBytes {
		return release, nil
	}
	share, err := r.shares.Get(ctx, host, func(context.Context) (cache.Entry[*semaphore.Weighted], error) {
		return cache.Entry[*semaphore.Weighted]{Value: semaphore.NewWeighted(r.share), TTL: 24 * time.Hour}, nil
	})
	if err != nil || share.Acquire(ctx, size) != nil {
		return release, registry.Unreachable("registry "+host, ctx.Err())
	}
	if r.all.Acquire(ctx, size) != nil {
		share.Release(size)
		return release, registry.Unreachable("registry "+host, ctx.Err())
	}
	return func() {
		r.all.Release(size)
		share.Release(size)
	}, nil
}

// defaultCacheBytes is an eighth of the process's memory limit, which is taken to be at least 1 GiB.
func defaultCacheBytes() int64 {
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return max(limit, 1<<30) / 8
	}
	return 128 << 20
}

// decodedSize estimates the memory that a JSON text takes as maps and slices. It
// errs on the high side, by counting punctuation inside strings too.
func decodedSize(text []byte) int64 {
	const mapBytes, sliceBytes, valueBytes = 336, 56, 32
	count := func(mark byte) int { return bytes.Count(text, []byte{mark}) }
	return int64(len(text) + mapBytes*count('{') + sliceBytes*count('[') + valueBytes*count(','))
}
