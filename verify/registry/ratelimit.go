package registry

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

type limiterKey struct{}

// pacing is a limiter and whether waiting for it is already behind us.
type pacing struct {
	limiter *rate.Limiter
	paid    bool
}

// WithRateLimit makes the calls under ctx keep to limiter's requests per second.
// Calls under other contexts never wait for it, even for the same image.
func WithRateLimit(ctx context.Context, limiter *rate.Limiter) context.Context {
	return context.WithValue(ctx, limiterKey{}, pacing{limiter: limiter})
}

// Pace waits until the rate limit of ctx, if any, has room, and returns a context
// under which nothing waits again. Work that others may join must be paced before
// it starts; its requests are then charged to the limit without waiting.
func Pace(ctx context.Context) (context.Context, error) {
	p, ok := ctx.Value(limiterKey{}).(pacing)
	if !ok || p.paid {
		return ctx, nil
	}
	return context.WithValue(ctx, limiterKey{}, pacing{p.limiter, true}), p.limiter.Wait(ctx)
}

func charge(ctx context.Context) {
	if p, ok := ctx.Value(limiterKey{}).(pacing); ok {
		p.limiter.ReserveN(time.Now(), 1)
	}
}
