package server

import (
	"context"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/attestgate/attestgate/webhook/install"
)

// campaign runs the leader's work whenever this replica holds the Lease, until ctx
// ends. The manager's own election would end the process on losing the Lease, and
// with it admission, just when the API server is hard to reach.
func (g *gate) campaign(ctx context.Context, address string) error {
	leases, err := coordinationclient.NewForConfig(g.Config)
	if err != nil {
		return err
	}
	host, _ := os.Hostname()
	for ctx.Err() == nil {
		terms := make(chan context.Context, 1)
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: install.Name}, Client: leases,
				// A replica that restarts in place takes its own Lease back at once.
				LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + address},
			},
			LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(term context.Context) { terms <- term }, OnStoppedLeading: func() {}},
		})
		if err != nil {
			return err
		}
		// The Lease is given up only after the work has stopped.
		holding, resign := context.WithCancel(context.WithoutCancel(ctx))
		resigned := make(chan struct{})
		go func() {
			defer close(resigned)
			elector.Run(holding)
		}()
		select {
		case <-ctx.Done():
		case term := <-terms:
			err = g.lead(ctx, term)
		}
		resign()
		<-resigned
		if err != nil {
			return err
		}
	}
	return nil
}

// lead runs the leader's work until ctx or the term ends.
func (g *gate) lead(ctx, term context.Context) error {
	slog.Info("leading")
	leading.Set(1)
	defer leading.Set(0)
	term, cancel := context.WithCancel(term)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	group, working := errgroup.WithContext(term)
	for _, work := range g.leaderWork {
		group.Go(func() error { return work(working) })
	}
	if err := group.Wait(); term.Err() == nil {
		return err
	}
	return nil
}
