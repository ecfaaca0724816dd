// Package memory keeps the JSON that admissions hold within the process's memory.
// Decoded, it takes between two and seventy times its size, as its sender chooses.
//
// Start with [Claim].
package memory

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// ordinary is what a request may hold without asking, so that usual ones never wait for others.
	ordinary = 256 << 10
	// mapBytes is what a map takes from its first member on, having room for eight.
	mapBytes = 336
	// defaultBudget is for a process with no memory limit.
	defaultBudget = 256 << 20
	// maxReplyWait is short because requests that wait for more while they hold some may wait for each other.
	maxReplyWait = time.Second
)

var (
	// budget leaves the rest of Go's limit to the caches, the policies and garbage.
	budget = sync.OnceValue(func() int64 {
		if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
			return limit / 5 * 2
		}
		return defaultBudget
	})
	shared = sync.OnceValue(func() *semaphore.Weighted { return semaphore.NewWeighted(budget()) })
)

// ErrBusy means that other requests hold the memory.
var ErrBusy = errors.New("too many large requests at once")

// weigh estimates the bytes that JSON takes while it is held and decoded, from above.
func weigh(text []byte) int64 {
	return weighRoughly(text) - mapBytes*int64(bytes.Count(text, []byte("{}")))
}

// weighRoughly takes empty maps for full ones, since finding them is most of the work.
func weighRoughly(text []byte) int64 {
	count := func(mark byte) int64 { return int64(bytes.Count(text, []byte{mark})) }
	return 3*int64(len(text)) + mapBytes*count('{') + 64*count(',') + 48*count('[')
}

// Claim is the memory of one request: its review, and the largest reply that it has read.
// The zero value holds none.
type Claim struct {
	mu           sync.Mutex
	review, held int64
	released     bool
}

type claimKey struct{}

// Take waits for room for a review. Replies that [Counted] reads under the returned context add to the claim.
func (c *Claim) Take(ctx context.Context, review []byte) (context.Context, error) {
	if c.review = weighRoughly(review); c.review > ordinary {
		c.review = weigh(review)
	}
	return context.WithValue(ctx, claimKey{}, c), c.grow(ctx, c.review)
}

func (c *Claim) grow(ctx context.Context, weight int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case weight <= max(c.held, ordinary) || c.released:
		return nil
	case weight > budget():
		return fmt.Errorf("decoded, it would take more than the %d MiB that the gate's memory limit leaves for requests", budget()>>20)
	case shared().Acquire(ctx, weight-c.held) != nil:
		return ErrBusy
	}
	c.held = weight
	return nil
}

// Release gives the memory back. A cache's load that outlives its request is not counted from then on.
func (c *Claim) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released = true; c.held > 0 {
		shared().Release(c.held)
	}
}

// Counted returns a reader of a reply that fails once the reply does not fit. Outside a request it is reply itself.
func Counted(ctx context.Context, reply io.Reader) io.Reader {
	if claim, ok := ctx.Value(claimKey{}).(*Claim); ok {
		return &counted{Reader: reply, ctx: ctx, claim: claim, weight: claim.review}
	}
	return reply
}

type counted struct {
	io.Reader
	ctx    context.Context
	claim  *Claim
	weight int64
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.weight += weigh(p[:n])
	ctx, cancel := context.WithTimeout(c.ctx, maxReplyWait)
	defer cancel()
	if full := c.claim.grow(ctx, c.weight); full != nil {
		return n, full
	}
	return n, err
}
