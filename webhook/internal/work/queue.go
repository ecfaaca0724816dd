// Package work holds what the background workers share: a [Queue] for work on many
// objects, a [Chore] for work that is done over and over, and a [Client].
package work

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// itemTimeout keeps a stalled party from holding a worker for good.
const itemTimeout = 2 * time.Minute

var (
	register = promauto.With(metrics.Registry)
	depth    = register.NewGaugeVec(prometheus.GaugeOpts{Name: "attestgate_queue_depth", Help: "Items that wait for a background worker."}, []string{"queue"})
	failures = counter("errors", "Background items that failed and are tried again.", "queue", "scan", "admission-reports", "generate")
	// Writes and Dropped count by what was written or given up.
	Writes  = counter("writes", "Reports, events and objects written by background workers.", "what", "report", "event", "generated", "mutated")
	Dropped = counter("dropped", "Events, results and triggers given up at a limit.", "what", "event", "result", "trigger")
)

// counter starts each series at zero, so that an alert sees its first increase.
func counter(name, help, label string, values ...string) *prometheus.CounterVec {
	vector := register.NewCounterVec(prometheus.CounterOpts{Name: "attestgate_background_" + name + "_total", Help: help}, []string{label})
	for _, value := range values {
		if vector.WithLabelValues(value); label == "queue" {
			depth.WithLabelValues(value)
		}
	}
	return vector
}

// ErrLater asks for another try without counting as a failure.
var ErrLater = errors.New("not yet")

// Queue holds each key once, and never gives one key to two workers.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	name string
}

// NewQueue returns a queue that tries a failed key again after firstRetry, and then at doubling intervals.
func NewQueue[K comparable](name string, firstRetry time.Duration) *Queue[K] {
	return &Queue[K]{workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, 5*time.Minute)), name}
}

// Run handles keys until ctx ends.
func (q *Queue[K]) Run(ctx context.Context, workers int, handle func(context.Context, K) error) {
	defer context.AfterFunc(ctx, q.ShutDown)()
	waiting, failed := depth.WithLabelValues(q.name), failures.WithLabelValues(q.name)
	defer waiting.Set(0)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, closed := q.Get(); !closed && ctx.Err() == nil; key, closed = q.Get() {
				waiting.Set(float64(q.Len()))
				if err := Guarded(ctx, key, handle); err == nil {
					q.Forget(key)
				} else if q.AddRateLimited(key); ctx.Err() == nil && !errors.Is(err, ErrLater) && !apierrors.IsConflict(err) {
					failed.Inc()
					slog.Warn("background work failed and will be tried again", "queue", q.name, "item", fmt.Sprint(key), "error", err)
				}
				q.Done(key)
			}
		})
	}
	running.Wait()
}

// Guarded keeps one item from stalling a worker, or from ending the process and admission with it.
func Guarded[K any](ctx context.Context, key K, handle func(context.Context, K) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, itemTimeout)
	defer cancel()
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("panic: %v", fault)
		}
	}()
	return handle(ctx, key)
}
