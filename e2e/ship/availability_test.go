//go:build e2e

package ship

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

// The gate's two replicas stand behind the Service under steady load. No unsigned image is
// ever admitted, and what an operator does on purpose fails no request.
func TestG34_TwoReplicasStayUp(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	// The lifetime sets the pace of a rotation: four seconds a step.
	mustHelm(t, p.Cluster, p.engineValues()+"extraArgs: [--certificate-lifetime=40s]", "install", "attestgate", engineChart)
	node := newNode(t, p.Cluster)
	replicas := []*harness.Gate{node.start(t), node.start(t)}
	mustHelm(t, p.Cluster, fmt.Sprintf("signers: {keys: [%q], ignoreTlog: true}", p.signer.PublicKey()), "install", "policies", policyChart)
	p.waitForPolicies(t)
	shop := p.NewNamespace(t, appLabel+"=shop")
	load := &load{t: t, requests: []func() error{
		func() error { return p.admit(t, pod(shop, "signed", sized)) },
		func() error {
			err := p.admit(t, pod(shop, "unsigned", sized))
			if err == nil {
				t.Error("an unsigned image was admitted")
			}
			return harness.Refused(err, ": unsigned")
		},
		node.handshake,
	}}

	load.mustNotFail("a rolling restart", func() {
		var stopping sync.WaitGroup
		defer stopping.Wait()
		for i, old := range replicas {
			replicas[i] = node.start(t)
			stopping.Go(func() {
				if code := old.Stop(); code != 0 {
					t.Errorf("a replica exited with %d", code)
				}
			})
			time.Sleep(500 * time.Millisecond) // a Service learns of a Pod's end after the Pod does
			node.withdraw(old)
		}
	})

	load.mustNotFail("a CA rotation", func() {
		old, err := node.authorities()
		harness.Must(t, err)
		p.kubectl(t, "-n", harness.Namespace, "patch", "secret", "attestgate-tls", "-p", `{"data": {"ca.key": null}}`)
		harness.Eventually(t, func() error {
			now, err := node.authorities()
			if err == nil && slices.ContainsFunc(now, old[0].Equal) {
				err = errors.New("the old CA is still published")
			}
			return err
		})
	})

	load.during("kill -9 of the leader", func() {
		i := leader(t, replicas)
		replicas[i].Kill()
		time.Sleep(500 * time.Millisecond)
		node.withdraw(replicas[i])
		replicas[i] = node.start(t)
	})
	load.during("a registry outage", func() {
		p.registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		})
		defer p.registry.Intercept(nil)
		harness.Must(t, harness.Refused(p.admit(t, pod(shop, "signed", sized)), "could not check"))
		time.Sleep(3 * time.Second) // longer than a refusal is cached
	})

	load.during("the election", func() { leader(t, replicas) })

	load.during("an API server restart", func() {
		p.WithoutAPIServer(t, func() { time.Sleep(time.Second) })
	})

	// Through all that, the same replicas still route new policies.
	mustHelm(t, p.Cluster, "", "upgrade", "policies", policyChart, "--reuse-values", "--set", "appLabel=example.com/gated")
	p.waitForPolicies(t)
	harness.Must(t, harness.Refused(p.admit(t, pod(p.NewNamespace(t, "example.com/gated=yes"), "unsigned", sized)), ": unsigned"))
	leader(t, replicas)
}

// leader waits until all replicas answer and exactly one leads, and returns its index.
func leader(t *testing.T, replicas []*harness.Gate) (index int) {
	t.Helper()
	harness.Eventually(t, func() error {
		leaders := 0
		for i, replica := range replicas {
			metrics, err := replica.Get("/metrics")
			if err != nil {
				return err
			}
			if strings.Contains(metrics, "\nattestgate_leader 1") {
				index, leaders = i, leaders+1
			}
		}
		if leaders != 1 {
			return fmt.Errorf("%d replicas lead", leaders)
		}
		return nil
	})
	return index
}

// load repeats each of some requests, which return an error unless they get the right answer.
type load struct {
	t        *testing.T
	requests []func() error
}

// during runs the load through an event, and on until each request succeeds again. It returns the failures.
func (l *load) during(name string, event func()) (failures []error) {
	var (
		workers sync.WaitGroup
		mu      sync.Mutex
		sent    atomic.Int64
	)
	ctx, stop := context.WithCancel(l.t.Context())
	defer func(start time.Time) {
		stop()
		workers.Wait()
		l.t.Logf("%s: %d of %d requests failed in %v", name, len(failures), sent.Load(), time.Since(start).Round(time.Second))
		if len(failures) > 0 {
			l.t.Logf("the last with: %.300v", failures[len(failures)-1])
		}
	}(time.Now())
	for _, request := range l.requests {
		workers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(40 * time.Millisecond) {
				sent.Add(1)
				if err := request(); err != nil {
					mu.Lock()
					failures = append(failures, err)
					mu.Unlock()
				}
			}
		})
	}
	event()
	for _, request := range l.requests {
		harness.Eventually(l.t, request)
	}
	stop()
	workers.Wait()
	return failures
}

func (l *load) mustNotFail(name string, event func()) {
	if failures := l.during(name, event); len(failures) > 0 {
		l.t.Errorf("%s failed %d requests, first with: %v", name, len(failures), failures[0])
	}
}

// authorities returns the CAs that the API server is told to trust.
func (n *node) authorities() ([]*x509.Certificate, error) {
	var published admissionregistrationv1.ValidatingWebhookConfiguration
	if err := n.Client.Get(context.Background(), client.ObjectKey{Name: "attestgate"}, &published); err != nil {
		return nil, err
	}
	return certutil.ParseCertsPEM(published.Webhooks[0].ClientConfig.CABundle)
}

// handshake connects afresh, which the API server seldom does.
func (n *node) handshake() error {
	authorities, err := n.authorities()
	if err != nil {
		return err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	if n.flags == nil {
		config.ServerName = "attestgate." + harness.Namespace + ".svc"
	}
	for _, authority := range authorities {
		config.RootCAs.AddCert(authority)
	}
	connection, err := tls.DialWithDialer(&net.Dialer{Timeout: 10 * time.Second}, "tcp", n.address, config)
	if err != nil {
		return fmt.Errorf("handshake: %w", err)
	}
	return connection.Close()
}
