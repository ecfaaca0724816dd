package generate

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	ledgerName = "attestgate-ledger"
	// clockSlack allows for creation times in whole seconds, and by the API server's clock.
	clockSlack = 5 * time.Second
	// maxSeen keeps the ledger within a Secret. Past it, a new leader may serve a trigger a second time.
	maxSeen = 8192
	// maxEchoes is how often in a minute the gate's own writes to one object may trigger rules.
	maxEchoes = 10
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
	dirty     chan struct{}

	mu sync.Mutex
	progress
	// caughtUp lets Until advance.
	caughtUp bool
	echoes   map[types.UID]int
}

// openLedger tries until ctx ends, and then returns nil.
func (g *Generator) openLedger(ctx context.Context) *ledger {
	for {
		l := &ledger{generator: g, dirty: make(chan struct{}, 1), echoes: map[types.UID]int{}}
		err := l.open(ctx)
		if err == nil {
			return l
		}
		if ctx.Err() == nil {
			slog.Error("generate and mutate-existing rules wait for their records", "error", err)
		}
		if !work.Sleep(ctx, 5*time.Second) {
			return nil
		}
	}
}

func (l *ledger) open(ctx context.Context) error {
	g := l.generator
	l.progress = progress{Key: rand.Text(), Swept: map[string]string{}, Adopting: map[string]bool{}, Seen: map[types.UID]int64{}}
	secret, err := g.load(ctx, ledgerName, &l.progress)
	if err != nil {
		return err
	}
	if secret.UID == "" {
		for key := range g.inherited {
			l.Adopting[key] = true
		}
		if err := g.save(ctx, secret, l.progress); err != nil {
			return err
		}
	}
	l.key, l.opened = l.Key, secret.CreationTimestamp.Time
	// What is written down is served from its record, and not a second time as missed.
	return work.Pages(ctx, g.listRecords, recordLabel, func(page *corev1.SecretList) {
		for _, secret := range page.Items {
			var record trigger
			if strings.HasPrefix(secret.Name, triggerPrefix) && json.Unmarshal(secret.Data[dataKey], &record) == nil && record.Operation == "CREATE" {
				l.see(record.Trigger.UID)
			}
		}
	})
}

// edit changes the progress.
func (l *ledger) edit(change func(*progress)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.progress)
	select {
	case l.dirty <- struct{}{}:
	default:
	}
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

// loops counts a trigger that the gate itself caused, and reports whether there have been too many.
func (l *ledger) loops(uid types.UID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.echoes[uid]++
	return l.echoes[uid] > maxEchoes
}

func (l *ledger) keepSaved(ctx context.Context) {
	minute := time.NewTicker(time.Minute)
	defer minute.Stop()
	for last := false; !last; {
		// The save that follows the end of ctx is the last, also if that came during the pause.
		select {
		case <-ctx.Done():
			last = true
		case <-l.dirty:
		case <-minute.C:
			l.mu.Lock()
			clear(l.echoes)
			l.mu.Unlock()
		}
		if err := l.save(ctx); err != nil {
			slog.Warn("cannot save the progress of generate rules", "error", err)
		}
		work.Sleep(ctx, wakeDelay)
	}
}

// save also works just after ctx has ended, while the Lease is still held.
func (l *ledger) save(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	l.mu.Lock()
	if l.caughtUp {
		l.Until = time.Now().Add(-clockSlack)
		maps.DeleteFunc(l.Seen, func(_ types.UID, at int64) bool { return at < l.Until.Add(-clockSlack).Unix() })
	}
	text, _ := json.Marshal(l.progress)
	l.mu.Unlock()
	secret, err := l.generator.load(ctx, ledgerName, &progress{})
	if err != nil {
		return err
	}
	return l.generator.save(ctx, secret, json.RawMessage(text))
}

func (g *Generator) listRecords(ctx context.Context, options metav1.ListOptions) (*corev1.SecretList, error) {
	page := &corev1.SecretList{}
	return page, g.Client.List(ctx, page, client.InNamespace(g.Namespace), client.HasLabels{options.LabelSelector}, client.Limit(options.Limit), client.Continue(options.Continue))
}
