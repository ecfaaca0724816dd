// Package cache is a bounded, least-recently-used cache whose entries each have
// their own lifetime and whose concurrent loads of one key are merged.
//
// Start with [New] and [Cache.Get]. A cache starts no goroutine except to run a load.
package cache

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// refreshRetry spaces out the attempts to refresh an entry while its source is down.
const refreshRetry = 10 * time.Second

// Options bounds a [Cache]. The zero value is usable.
type Options struct {
	MaxEntries  int              // default 1,024
	MaxBytes    int64            // bound on the sum of Entry.Size; default none
	LoadTimeout time.Duration    // deadline of one load; default 30 s
	Now         func() time.Time // default time.Now
	// StopUnwanted cancels a load once the last caller has stopped waiting for it.
	StopUnwanted bool
}

// Entry is what a load produces.
type Entry[V any] struct {
	Value V
	// TTL is the entry's lifetime, which hits do not extend. With none, the value
	// goes to the callers that are waiting for it and is not kept.
	TTL time.Duration
	// RefreshAfter, if set, is the age from which a hit also loads the entry again
	// in the background. A failed refresh leaves the entry until it expires.
	RefreshAfter time.Duration
	// Size counts towards Options.MaxBytes. An entry larger than that is not kept.
	Size int64
}

// Stats counts a cache's use since it was made, and its present content.
type Stats struct {
	Hits, Misses uint64
	Entries      int
	Bytes        int64
}

// Cache maps keys to loaded values. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	opts Options

	mu      sync.Mutex
	items   *simplelru.LRU[K, *item[V]]
	flights map[K]*flight[V]
	stats   Stats
}

type item[V any] struct {
	value            V
	size             int64
	refresh, expires time.Time
}

type flight[V any] struct {
	done    chan struct{}
	cancel  context.CancelFunc
	callers int
	value   V
	err     error
}

// New returns an empty cache.
func New[K comparable, V any](opts Options) *Cache[K, V] {
	if opts.MaxEntries <= 0 {
		opts.MaxEntries = 1024
	}
	opts.MaxBytes = cmp.Or(opts.MaxBytes, math.MaxInt64)
	opts.LoadTimeout = cmp.Or(opts.LoadTimeout, 30*time.Second)
	if opts.Now == nil {
		opts.Now = time.Now
	}
	c := &Cache[K, V]{opts: opts, flights: map[K]*flight[V]{}}
	// NewLRU fails only on a size below one.
	c.items, _ = simplelru.NewLRU(opts.MaxEntries, func(_ K, it *item[V]) { c.stats.Bytes -= it.size })
	return c
}

// Get returns the live value for key, or else the result of load. Concurrent
// callers share one load, which sees the first caller's context values but not
// its cancellation, so a caller that leaves fails nobody else. Errors, and panics
// turned into errors, are never stored.
func (c *Cache[K, V]) Get(ctx context.Context, key K, load func(context.Context) (Entry[V], error)) (V, error) {
	now := c.opts.Now()
	c.mu.Lock()
	if it, ok := c.items.Get(key); ok && now.Before(it.expires) {
		c.stats.Hits++
		if !now.Before(it.refresh) {
			it.refresh = now.Add(refreshRetry)
			c.start(ctx, key, load)
		}
		c.mu.Unlock()
		return it.value, nil
	}
	c.stats.Misses++
	f := c.start(ctx, key, load)
	f.callers++
	c.mu.Unlock()

	select {
	case <-f.done:
		return f.value, f.err
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		if f.callers--; f.callers == 0 && c.opts.StopUnwanted {
			c.end(key, f)
		}
		var none V
		return none, ctx.Err()
	}
}

// Peek returns the live value for key without loading or blocking. It reports
// false for an entry that is due a refresh, so that the caller's Get starts one.
func (c *Cache[K, V]) Peek(key K) (value V, ok bool) {
	now := c.opts.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	it, ok := c.items.Get(key)
	if !ok || !now.Before(it.refresh) || !now.Before(it.expires) {
		return value, false
	}
	c.stats.Hits++
	return it.value, true
}

// Put stores an entry that was loaded elsewhere.
func (c *Cache[K, V]) Put(key K, entry Entry[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store(key, entry)
}

// Remove forgets the value for key. A load in progress still stores its result.
func (c *Cache[K, V]) Remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.items.Remove(key)
}

// Stats returns the current counts.
func (c *Cache[K, V]) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.stats
	stats.Entries = c.items.Len()
	return stats
}

// start returns the flight for key, beginning one if need be. The lock is held.
func (c *Cache[K, V]) start(ctx context.Context, key K, load func(context.Context) (Entry[V], error)) *flight[V] {
	if f, ok := c.flights[key]; ok {
		return f
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.opts.LoadTimeout)
	f := &flight[V]{done: make(chan struct{}), cancel: cancel}
	c.flights[key] = f
	go func() {
		var entry Entry[V]
		defer close(f.done)
		defer func() {
			if p := recover(); p != nil {
				f.err = fmt.Errorf("internal error: %v", p)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.end(key, f) && f.err == nil {
				c.store(key, entry)
			}
		}()
		entry, f.err = load(ctx)
		f.value = entry.Value
	}()
	return f
}

// end stops a flight, and reports whether it was still the one for its key.
func (c *Cache[K, V]) end(key K, f *flight[V]) bool {
	f.cancel()
	if c.flights[key] != f {
		return false
	}
	delete(c.flights, key)
	return true
}

// store replaces the value for key, then drops what is over the limit or dead.
func (c *Cache[K, V]) store(key K, e Entry[V]) {
	c.items.Remove(key)
	if e.TTL <= 0 || e.Size > c.opts.MaxBytes {
		return
	}
	now := c.opts.Now()
	c.items.Add(key, &item[V]{value: e.Value, size: e.Size, refresh: now.Add(cmp.Or(e.RefreshAfter, e.TTL)), expires: now.Add(e.TTL)})
	c.stats.Bytes += e.Size
	for {
		_, oldest, _ := c.items.GetOldest()
		if c.stats.Bytes <= c.opts.MaxBytes && now.Before(oldest.expires) {
			return
		}
		c.items.RemoveOldest()
	}
}
