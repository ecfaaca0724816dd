// Package server assembles the gate that attestgate serve runs. Every replica
// answers admission requests, and one elected leader does the writing.
//
// Start with [Run].
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/access"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/global"
	"github.com/attestgate/attestgate/webhook/install"
)

const (
	// settleTime is ample for a replica to have loaded and installed everything.
	settleTime = 10 * time.Second
	// drainTime lets the slowest admission finish.
	drainTime = 20 * time.Second
	// maxHeaderBytes holds the longest path of a webhook.
	maxHeaderBytes = 128 << 10
)

// gate is the parts of a running replica.
type gate struct {
	Options
	manager      manager.Manager
	cluster      *cluster.Cluster
	policies     *cluster.Policies
	engine       *policy.Engine
	certificates install.Certificates
	globals      *global.Entries
	permissions  *access.Checker
	// leaderWork returns when its context ends, and is called again in the next term. An error before that ends the process.
	leaderWork []func(context.Context) error
	draining   atomic.Bool
}

// Run serves until ctx ends, and then drains. No connection is accepted before the policies are loaded.
func Run(ctx context.Context, options Options) error {
	host, err := options.complete()
	if err != nil {
		return err
	}
	debug.SetMemoryLimit(heapLimit(os.DirFS("/sys/fs/cgroup"), debug.SetMemoryLimit(-1)))
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()

	// Requests are still answered, from current policies, for a while after ctx ends.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	abortStart := context.AfterFunc(ctx, stop)
	g := &gate{Options: options}
	if err := g.load(serving, host); !abortStart() {
		return nil
	} else if err != nil {
		return err
	}
	installer := &install.Installer{
		Options: g.Options.Options, Client: g.manager.GetClient(), Cluster: g.cluster, Policies: g.policies, Certificates: g.certificates, Check: g.checkNeeds,
	}
	g.leaderWork = append(g.leaderWork, installer.Run)
	handler := &webhook.Handler{
		Engine: g.engine, Policies: func() *policy.Set { return g.policies.Current().Set },
		Await: g.policies.Await, Prepare: g.cluster.Prepare, Log: slog.Default(),
	}
	if err := errors.Join(g.addBackground(serving, handler), g.addWebhookServer(serving, listener, handler), g.addMetricsServer()); err != nil {
		return err
	}
	slog.Info("serving", "address", listener.Addr().String(), "policies", len(g.policies.Current().Set.Policies()))

	// Loading leaves garbage that an idle process would otherwise hold for minutes.
	defer time.AfterFunc(settleTime, debug.FreeOSMemory).Stop()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return g.manager.Start(serving) })
	group.Go(func() error { return g.campaign(ctx, listener.Addr().String()) })
	group.Go(func() error {
		<-ctx.Done()
		g.draining.Store(true)
		slog.Info("draining", "delay", g.ShutdownDelay.String())
		time.Sleep(g.ShutdownDelay)
		stop()
		return nil
	})
	return group.Wait()
}

// load connects to the cluster, and gets the policies and the certificates.
func (g *gate) load(ctx context.Context, host string) (err error) {
	g.Config = rest.CopyConfig(g.Config)
	// The API server's own fairness is the limit: waiting here would delay admissions.
	g.Config.QPS, g.Config.UserAgent, g.Config.WarningHandler = -1, cluster.FieldManager, rest.NoWarnings{}
	g.manager, err = manager.New(g.Config, manager.Options{
		Metrics:          metricsserver.Options{BindAddress: "0"},
		PprofBindAddress: g.PprofListen,
		NewClient: func(config *rest.Config, options client.Options) (client.Client, error) {
			options.Cache, options.FieldOwner = nil, cluster.FieldManager // a cache would list every Secret
			return client.New(config, options)
		},
	})
	if err != nil {
		return err
	}
	g.Verify.Registry.OnRequest = countRegistryRequest
	verifier, err := verify.New(g.Verify)
	if err != nil {
		return err
	}
	if g.cluster, err = cluster.New(ctx, g.Config, g.Verify.Registry.Fence); err != nil {
		return err
	}
	g.engine = &policy.Engine{Cluster: g.cluster, Verifier: verifier, Namespace: g.Namespace, PinPodsOnly: g.PinPodsOnly, PullSecrets: g.PullSecrets}

	var loading sync.WaitGroup
	var policiesErr error
	loading.Go(func() { g.policies, policiesErr = g.cluster.WatchPolicies(ctx, g.ExceptionNamespaces) })
	if g.CertificateDir != "" {
		g.certificates, err = install.Mount(ctx, g.CertificateDir)
	} else {
		g.certificates, err = install.Issue(ctx, g.cluster, g.manager.GetClient(), g.Options.Options, host, g.CertificateLifetime)
	}
	g.cluster.Follow(ctx)
	loading.Wait()
	return errors.Join(policiesErr, err)
}

func (g *gate) addWebhookServer(ctx context.Context, listener net.Listener, handler http.Handler) error {
	admissions, err := g.traced(ctx, handler)
	if err != nil {
		return err
	}
	mux := g.healthMux()
	mux.Handle("POST /", g.fromAPIServer(admissions))
	mux.Handle("POST "+webhook.CheckPath, g.fromAPIServer(webhook.Checker(g.checkPolicy)))
	mux.Handle("POST "+webhook.ProbePath, g.fromAPIServer(webhook.Checker(webhook.Probe)))
	// Over HTTP/2, large reviews that wait their turn would use up the window that all requests share.
	config := &tls.Config{GetCertificate: g.certificates.GetCertificate, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	if config.ClientCAs = g.ClientCAs; g.ClientCAs != nil {
		config.ClientAuth = tls.VerifyClientCertIfGiven // a kubelet's health probe has none
	} else {
		slog.Warn("anyone who can reach the webhook can call it: set --client-ca, or let only the API servers reach it")
	}
	return g.addServer("webhook", tls.NewListener(listener, config), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.draining.Load() {
			// Closing an idle connection instead could race with the next request on it.
			w.Header().Set("Connection", "close")
		}
		mux.ServeHTTP(w, r)
	}))
}

func (g *gate) addServer(name string, listener net.Listener, handler http.Handler) error {
	return g.manager.Add(&manager.Server{Name: name, Listener: listener, ShutdownTimeout: new(drainTime), Server: &http.Server{
		Handler: handler, ReadTimeout: 32 * time.Second, WriteTimeout: time.Minute, MaxHeaderBytes: maxHeaderBytes,
		// Longer than the API server's 90 s, so that it is the one to close.
		IdleTimeout: 2 * time.Minute,
		ErrorLog:    slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}})
}

func (g *gate) healthMux() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if g.draining.Load() {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
