package work

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/webhook/cluster"
)

const (
	// chorePause makes one round of a burst of pokes, and choreRetry is the wait after a failure.
	chorePause, choreRetry = 200 * time.Millisecond, 10 * time.Second
)

// Chore is work that is done once more after any number of pokes.
type Chore chan struct{}

// NewChore returns a Chore that may be poked before it runs.
func NewChore() Chore { return make(Chore, 1) }

// Poke never blocks.
func (c Chore) Poke() {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run calls do at once, after a poke or a failure, and at the interval, until ctx ends.
func (c Chore) Run(ctx context.Context, log *slog.Logger, interval time.Duration, do func(periodic bool) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for periodic := false; ctx.Err() == nil; {
		var again <-chan time.Time
		if err := do(periodic); err != nil && ctx.Err() == nil {
			if again = time.After(choreRetry); !errors.Is(err, ErrLater) {
				log.Warn("background work failed and will be tried again", "error", err)
			}
		}
		Sleep(ctx, chorePause)
		periodic = false
		select {
		case <-ctx.Done():
		case <-c:
		case <-again:
		case <-ticker.C:
			periodic = true
		}
	}
}

// Follow calls do at once, and whenever the policies or the served kinds change, until it returns false or ctx ends.
func Follow(ctx context.Context, kinds *cluster.Kinds, policies *cluster.Policies, do func(*policy.Set) (more bool)) {
	for ctx.Err() == nil {
		kindsChanged, snapshot := kinds.Changed(), policies.Current()
		if !do(snapshot.Set) {
			return
		}
		select {
		case <-ctx.Done():
		case <-snapshot.Stale:
		case <-kindsChanged:
		}
	}
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// PerSet returns a function that calls derive only when the Set is not that of the last call.
func PerSet[T any](derive func(*policy.Set) T) func(*policy.Set) T {
	type derived struct {
		set   *policy.Set
		value T
	}
	var last atomic.Pointer[derived]
	return func(set *policy.Set) T {
		d := last.Load()
		if d == nil || d.set != set {
			d = &derived{set, derive(set)}
			last.Store(d)
		}
		return d.value
	}
}
