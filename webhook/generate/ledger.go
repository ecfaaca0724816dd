package generate

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	ledgerName = "attestgate-ledger"
	// clockSlack allows for creation times in whole seconds, and by the API server's clock.
	clockSlack = 5 * time.Second
	// maxSeen keeps the ledger within a Secret. Past it, a new leader may serve a trigger a second time.
	maxSeen = 8192
	// lastSaveTime ends the last save before another leader can start, even if the Lease was lost.
	lastSaveTime = 2 * time.Second
)

// progress tells the next leader what is done.
type progress struct {
	// Key is the secret behind the seals.
	Key string
	// Swept has, by policy, the UID and generation for which its existing triggers were last served.
	Swept map[string]string
	// Adopting are the policies whose objects have yet to be taken over from Kyverno.
	Adopting map[string]bool
	// Every trigger created before Until was served, as were those in Seen, at these times.
	Until time.Time
	Seen  map[types.UID]int64
}

// ledger is the leader's progress, saved soon after each change.
type ledger struct {
	generator *Generator
	key       string
	opened    time.Time
	saves     work.Chore

	mu sync.Mutex
	progress
	// caughtUp lets Until advance.
	caughtUp bool
}

func (g *Generator) openLedger(ctx context.Context) (*ledger, error) {
	p := progress{Key: rand.Text(), Swept: map[string]string{}, Adopting: map[string]bool{}, Seen: map[types.UID]int64{}}
	secret, err := g.load(ctx, ledgerName, &p)
	if err == nil && secret.UID == "" {
		maps.Copy(p.Adopting, g.inherited)
		err = g.save(ctx, secret, p)
	}
	if err != nil {
		return nil, err
	}
	return &ledger{generator: g, key: p.Key, opened: secret.CreationTimestamp.Time, saves: work.NewChore(), progress: p}, nil
}

// edit changes the progress.
func (l *ledger) edit(change func(*progress)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.progress)
	l.saves.Poke()
}

// see notes that a trigger's creation is being served.
func (l *ledger) see(uid types.UID) {
	l.edit(func(p *progress) {
		if len(p.Seen) < maxSeen {
			p.Seen[uid] = time.Now().Unix()
		}
	})
}

// missed reports whether a trigger was created when no leader would have heard of it.
func (l *ledger) missed(uid types.UID, created time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !created.Before(l.Until) && l.Seen[uid] == 0
}

// savedDuring runs jobs that end with ctx. The last save comes after them all, so it misses nothing.
func (l *ledger) savedDuring(ctx context.Context, jobs ...func()) {
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(job)
	}
	l.saves.Run(ctx, slog.With("secret", ledgerName), time.Minute, func(bool) error { return l.save(ctx) })
	running.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTime)
	defer cancel()
	if err := l.save(ctx); err != nil {
		slog.Warn("cannot save the progress of generate rules", "error", err)
	}
}

func (l *ledger) save(ctx context.Context) error {
	l.mu.Lock()
	if l.caughtUp {
		l.Until = time.Now().Add(-clockSlack)
		maps.DeleteFunc(l.Seen, func(_ types.UID, at int64) bool { return at < l.Until.Add(-clockSlack).Unix() })
	}
	text, _ := json.Marshal(l.progress)
	l.mu.Unlock()
	return l.generator.overwrite(ctx, ledgerName, json.RawMessage(text))
}
