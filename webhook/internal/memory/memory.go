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
	// ordinary is what a review or a reply may take without asking, so that usual ones never wait for others.
	ordinary = 256 << 10
	// light is the most that a request may hold and still draw on the reserve.
	light = 2 << 20
	// What a byte of text, a map with its room for eight members, a further value and a list take.
	textBytes, mapBytes, valueBytes, listBytes = 3, 336, 64, 48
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
	// reserve lets light requests pass while a few heavy ones hold the budget, or are first in line for it.
	reserve = sync.OnceValue(func() *semaphore.Weighted { return semaphore.NewWeighted(budget() / 8) })
)

// ErrBusy means that other requests hold the memory.
var ErrBusy = errors.New("too many large requests at once")

// scale estimates, from above, the bytes that JSON takes while it is held and decoded.
type scale struct {
	weight            int64
	inString, escaped bool
	last              byte
}

// add weighs the next part of the text, and returns the weight so far.
func (s *scale) add(text []byte) int64 {
	s.weight += textBytes * int64(len(text))
	for _, b := range text {
		switch {
		case s.escaped:
			s.escaped = false
		case s.inString:
			s.inString, s.escaped = b != '"', b == '\\'
		case b == '"':
			s.inString = true
		case b == ',':
			s.weight += valueBytes
		case b == '[':
			s.weight += listBytes
		case b == '{':
			s.weight += mapBytes
		case b == '}' && s.last == '{':
			s.weight -= mapBytes
		}
		s.last = b
	}
	return s.weight
}

// weighRoughly is much faster than a scale, but also counts empty maps and the punctuation in strings.
func weighRoughly(text []byte) int64 {
	count := func(mark byte) int64 { return int64(bytes.Count(text, []byte{mark})) }
	return textBytes*int64(len(text)) + mapBytes*count('{') + valueBytes*count(',') + listBytes*count('[')
}

// Claim is the memory of one request: its review, and the largest reply that it has read.
// The zero value holds none.
type Claim struct {
	mu     sync.Mutex
	review int64
	// reserved is the part of held that is from the reserve.
	held, reserved int64
	released       bool
}

type claimKey struct{}

// Take waits for room for a review. Replies that [Counted] reads under the returned context add to the claim.
func (c *Claim) Take(ctx context.Context, review []byte) (context.Context, error) {
	if c.review = weighRoughly(review); c.review > ordinary {
		c.review = new(scale).add(review)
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
	case shared().TryAcquire(weight - c.held):
	case weight <= light && reserve().TryAcquire(weight-c.held):
		c.reserved += weight - c.held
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
		shared().Release(c.held - c.reserved)
		reserve().Release(c.reserved)
	}
}

// Counted returns a reader of a reply that fails once the reply does not fit. Outside a request it is reply itself.
func Counted(ctx context.Context, reply io.Reader) io.Reader {
	if claim, ok := ctx.Value(claimKey{}).(*Claim); ok {
		return &counted{Reader: reply, ctx: ctx, claim: claim}
	}
	return reply
}

// Unclaimed is for a read of bounded size that several requests share, which must not fail for want of the first one's room.
func Unclaimed(ctx context.Context) context.Context { return context.WithValue(ctx, claimKey{}, nil) }

type counted struct {
	io.Reader
	ctx   context.Context
	claim *Claim
	scale
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if c.add(p[:n]) <= ordinary {
		return n, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, maxReplyWait)
	defer cancel()
	if full := c.claim.grow(ctx, c.claim.review+c.weight); full != nil {
		return n, full
	}
	return n, err
}
