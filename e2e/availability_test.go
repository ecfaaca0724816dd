//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

func validatingConfiguration(t *testing.T, c *harness.Cluster) (*admissionregistrationv1.ValidatingWebhookConfiguration, error) {
	configuration := &admissionregistrationv1.ValidatingWebhookConfiguration{}
	return configuration, c.Client.Get(t.Context(), client.ObjectKey{Name: "attestgate"}, configuration)
}

func hasMetric(gate *harness.Gate, line string) error {
	metrics, err := gate.Get("/metrics")
	if err == nil && !strings.Contains(metrics, "\n"+line) {
		err = fmt.Errorf("no metric %s", line)
	}
	return err
}

func TestG33_AGateThatIsDownBlocksOnlyWhatItGuards(t *testing.T) {
	g := startGated(t)
	unlabelled := g.NewNamespace(t)
	policies := g.Install(t, strings.Replace(enforcing("audited", "kinds: [Pod]", needsTeam), "Enforce", "Audit", 1))
	running := g.Apply(t, harness.Pod(g.namespace, "web", g.release("web:v1").String()))[0]
	g.gate.Kill()

	harness.Must(t, harness.Refused(askPod(t, g.Cluster, g.namespace, "new"), "failed calling webhook"))
	harness.Must(t, errors.Join(askPod(t, g.Cluster, unlabelled, "new"), g.Client.Delete(t.Context(), running), g.Client.Delete(t.Context(), policies[0])))

	// A restart in place takes over at once.
	g.gate = g.StartGateAt(t, g.gate.Address)
	everything := g.Install(t, enforcing("everything", "kinds: ['*', '*/*'], operations: [CREATE, UPDATE, DELETE]", denyAll)+
		"\n---\n"+enforcing("keep", "kinds: [ClusterPolicy], operations: [DELETE]", denyAll))[0]
	g.gate.Kill()
	ask := func(manifest string) error {
		_, err := g.Create(t, manifest, client.DryRunAll)
		return err
	}
	harness.Must(t, errors.Join(
		harness.Refused(ask("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: x}}"), "failed calling webhook"),
		askPod(t, g.Cluster, harness.Namespace, "gate"), askPod(t, g.Cluster, "kube-system", "dns"),
		ask("{apiVersion: v1, kind: Node, metadata: {name: x}}"),
		ask("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: default, name: x}}"),
		ask("{apiVersion: v1, kind: Event, metadata: {namespace: default, name: x}, involvedObject: {namespace: default}}"),
		ask("{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.x.test}, spec: {group: x.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}"),
		ask("{apiVersion: wgpolicyk8s.io/v1alpha2, kind: PolicyReport, metadata: {namespace: default, name: x}, summary: {pass: 0, fail: 0, warn: 0, error: 0, skip: 0}}"),
		ask("{apiVersion: wgpolicyk8s.io/v1alpha2, kind: ClusterPolicyReport, metadata: {name: x}, summary: {pass: 0, fail: 0, warn: 0, error: 0, skip: 0}}"),
		ask("{apiVersion: authentication.k8s.io/v1, kind: TokenReview, spec: {token: x}}"),
		ask("{apiVersion: authorization.k8s.io/v1, kind: SubjectAccessReview, spec: {user: x, nonResourceAttributes: {path: /, verb: get}}}"),
		g.Client.Delete(t.Context(), everything)))

	_, err := harness.Run(exec.Command(harness.Binary(), "unregister", "--kubeconfig", g.Kubeconfig))
	harness.Must(t, err)
	harness.Eventually(t, func() error { return askPod(t, g.Cluster, g.namespace, "new") })
}

func TestG33_NoAnswerBeforeThePoliciesAreLoaded(t *testing.T) {
	g := startGated(t)
	unsigned := byTag(g.registry.PushImage("web:v1"))
	g.gate.Stop()
	listing, release := make(chan struct{}), make(chan struct{})
	var held atomic.Bool
	slow, _ := g.Behind(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/clusterpolicies") && !held.Swap(true) {
			close(listing)
			<-release
		}
		return false
	})
	answer := make(chan error, 1)
	go func() {
		<-listing
		time.AfterFunc(500*time.Millisecond, func() { close(release) })
		answer <- askPod(t, g.Cluster, g.namespace, "web", unsigned)
	}()
	slow.StartGateAt(t, g.gate.Address)
	harness.Must(t, harness.Refused(<-answer, ": unsigned"))
}

func TestEditedWebhooksAreRestoredAndOthersLeftAlone(t *testing.T) {
	g := startGated(t, "--namespace-selector", "stage!=test")
	unsigned := byTag(g.registry.PushImage("web:v1"))
	harness.Must(t, askPod(t, g.Cluster, g.NewNamespace(t, appLabel, "stage=test"), "web", unsigned))

	configuration, err := validatingConfiguration(t, g.Cluster)
	harness.Must(t, err)
	harness.Must(t, g.Client.Delete(t.Context(), configuration))
	harness.Eventually(t, func() error {
		_, err := validatingConfiguration(t, g.Cluster)
		return errors.Join(err, harness.Refused(askPod(t, g.Cluster, g.namespace, "web", unsigned), ": unsigned"))
	})
	writes := strings.Count(g.gate.Output(), "webhook configuration")
	_, err = g.Kubectl(t, "", "label", "cpol", "attestation-gate", "reviewed=yes")
	harness.Must(t, err)
	// The leader has looked everything over once it has put this back.
	_, err = g.Kubectl(t, "", "label", "validatingwebhookconfiguration", "attestgate", "app.kubernetes.io/managed-by-")
	harness.Must(t, err)
	harness.Eventually(t, func() error {
		if strings.Count(g.gate.Output(), "webhook configuration") == writes {
			return errors.New("the label is not back")
		}
		return nil
	})
	if more := strings.Count(g.gate.Output(), "webhook configuration") - writes; more > 1 {
		t.Errorf("%d writes for a changed label and one edit", more)
	}
}

func TestShutdownDrains(t *testing.T) {
	g := startGated(t)
	image := byTag(g.release("web:v1"))
	g.gate.Stop()
	// Another spelling of the address stands for a Service in front.
	_, port, _ := net.SplitHostPort(g.gate.Address)
	g.gate = g.StartGateAt(t, g.gate.Address, "--listen", "127.0.0.1:0"+port, "--shutdown-delay", "3s")
	exit := make(chan int)
	go func() { exit <- g.gate.Stop() }()
	harness.Eventually(t, func() error {
		_, err := g.gate.Get("/readyz")
		return harness.Refused(err, "shutting down")
	})
	harness.Must(t, askPod(t, g.Cluster, g.namespace, "after-the-signal", image))

	// This request is still waiting for the registry when the gate stops listening.
	var once atomic.Bool
	g.registry.Intercept(func(http.ResponseWriter, *http.Request) bool {
		for deadline := time.Now().Add(5 * time.Second); !once.Load() && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			_, err := g.gate.Get("/healthz")
			once.Store(err != nil)
		}
		return false
	})
	harness.Must(t, harness.Refused(askPod(t, g.Cluster, g.namespace, "in-flight", g.registry.PushImage("web:v2").String()), ": unsigned"))
	if code := <-exit; code != 0 || !once.Load() {
		t.Errorf("exit code %d; stopped listening meanwhile: %v", code, once.Load())
	}
}

// handshake connects as an API server would that has just read the configuration, and returns the chain.
func handshake(t *testing.T, c *harness.Cluster, gate *harness.Gate) ([]*x509.Certificate, error) {
	configuration, err := validatingConfiguration(t, c)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(configuration.Webhooks[0].ClientConfig.CABundle)
	connection, err := tls.Dial("tcp", gate.Address, &tls.Config{RootCAs: roots})
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	return connection.ConnectionState().VerifiedChains[0], nil
}

func TestG34_CertificatesRotateWithoutAFailedHandshake(t *testing.T) {
	g := startGated(t, "--certificate-lifetime", "9s")
	follower := g.StartGate(t, "--certificate-lifetime", "9s", "--webhook-url", "https://"+g.gate.Address)
	image := g.release("web:v1").String()
	until := func(position int) {
		t.Helper()
		first := map[*harness.Gate]*x509.Certificate{}
		harness.Eventually(t, func() (waiting error) {
			harness.Must(t, askPod(t, g.Cluster, g.namespace, "web", image))
			for _, gate := range []*harness.Gate{g.gate, follower} {
				chain, err := handshake(t, g.Cluster, gate)
				harness.Must(t, err)
				if first[gate] = cmp.Or(first[gate], chain[position]); first[gate].Equal(chain[position]) {
					waiting = errors.New("a replica has not rotated")
				}
			}
			return waiting
		})
	}
	until(0)
	secret := &corev1.Secret{}
	harness.Must(t, g.Client.Get(t.Context(), client.ObjectKey{Namespace: harness.Namespace, Name: "attestgate-tls"}, secret))
	harness.Must(t, g.Client.Delete(t.Context(), secret))
	until(1)

	// The follower takes over, and the old CA's time ends.
	g.gate.Stop()
	harness.Eventually(t, func() error {
		configuration, err := validatingConfiguration(t, g.Cluster)
		if err == nil && bytes.Contains(configuration.Webhooks[0].ClientConfig.CABundle, secret.Data["ca.crt"]) {
			err = errors.New("the old CA is still trusted")
		}
		return errors.Join(err, hasMetric(follower, "attestgate_leader 1"))
	})
}

func TestG34_ExpiredCertificatesAreReplacedAtTheStart(t *testing.T) {
	c := harness.Shared(t)
	// It is dated back by an hour, so its second is long over.
	expired, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{Host: "127.0.0.1", MaxAge: time.Second})
	harness.Must(t, err)
	c.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {namespace: attestgate, name: attestgate-tls}, stringData: {ca.crt: %q, tls.crt: %[1]q, tls.key: %q}}", expired, key))
	c.StartGate(t)
	c.Install(t, enforcing("team", "kinds: [Pod]", needsTeam))
}

func TestMountedCertificatesAreFollowed(t *testing.T) {
	c, dir := harness.Shared(t), t.TempDir()
	mount := func() *x509.Certificate {
		chain, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
		harness.Must(t, err)
		parsed, err := certutil.ParseCertsPEM(chain)
		harness.Must(t, err)
		ca, err := certutil.EncodeCertificates(parsed[1])
		harness.Must(t, err)
		for name, text := range map[string][]byte{"tls.crt": chain, "tls.key": key, "ca.crt": ca} {
			harness.Must(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		}
		return parsed[0]
	}
	mount()
	gate := c.StartGate(t, "--certificate-dir", dir)
	c.Install(t, enforcing("team", "kinds: [Pod]", needsTeam))
	renewed := mount()
	harness.Eventually(t, func() error {
		chain, err := handshake(t, c, gate)
		if err == nil && !chain[0].Equal(renewed) {
			err = errors.New("the old certificate is served")
		}
		return err
	})
	if err := c.Client.Get(t.Context(), client.ObjectKey{Namespace: harness.Namespace, Name: "attestgate-tls"}, &corev1.Secret{}); !apierrors.IsNotFound(err) {
		t.Errorf("the gate issued certificates of its own: %v", err)
	}
}
