//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/attestgate/attestgate/e2e/harness"
)

// line is a gate's way to the API server.
type line struct {
	*harness.Cluster
	proxy *httptest.Server
	down  atomic.Bool
}

// newLine returns a line that can be cut. With deaf, its watches never tell of anything.
func newLine(t *testing.T, c *harness.Cluster, deaf bool) *line {
	l := &line{}
	l.Cluster, l.proxy = c.Behind(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case l.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case deaf && r.URL.Query().Has("watch"):
			<-r.Context().Done()
		default:
			return false
		}
		return true
	})
	return l
}

func (l *line) cut() {
	l.down.Store(true)
	l.proxy.CloseClientConnections()
}

func TestAReplicaCutOffFromTheAPIServerKeepsEnforcing(t *testing.T) {
	c := harness.Shared(t)
	line := newLine(t, c, false)
	g := startGatedIn(t, line.Cluster)
	inline := c.NewNamespace(t)
	c.Install(t, enforcing("inline", "kinds: [Pod], namespaces: ["+inline+"]", fmt.Sprintf(
		"verifyImages: [{imageReferences: ['*'], attestors: [{entries: [{keys: {publicKeys: %q, rekor: {ignoreTlog: true}}}]}]}]", g.signer.PublicKey())))
	signed, unsigned := byTag(g.release("web:v1")), byTag(g.registry.PushImage("web:v2"))
	enforces := func(namespace string) error {
		return errors.Join(askPod(t, c, namespace, "web", signed), harness.Refused(askPod(t, c, namespace, "web", unsigned), ": unsigned"))
	}
	harness.Must(t, errors.Join(enforces(inline), enforces(g.namespace)))
	line.cut()
	harness.Eventually(t, func() error { return hasMetric(g.gate, "attestgate_leader 0") })
	harness.Must(t, enforces(inline))
	// The key in the Secret may have been withdrawn meanwhile.
	harness.Must(t, harness.Refused(askPod(t, c, g.namespace, "web", signed), "release-key", "503"))
	line.down.Store(false)
	c.Install(t, enforcing("later", "kinds: [Pod], names: [late]", denyAll))
	harness.Must(t, errors.Join(enforces(inline), enforces(g.namespace)))
}

// startPair starts a leader, and behind a line the follower that gets every call.
func startPair(t *testing.T, c *harness.Cluster, l *line, flags ...string) (leader *harness.Gate) {
	address := harness.FreeAddress(t)
	flags = append(flags, "--webhook-url", "https://"+address, "--shutdown-delay", "0s")
	leader = c.StartGate(t, flags...)
	harness.Eventually(t, func() error { return hasMetric(leader, "attestgate_leader 1") })
	l.StartGateAt(t, address, flags...)
	return leader
}

func TestG20_ReadyHoldsOnAReplicaWhoseWatchesLag(t *testing.T) {
	c := harness.Shared(t)
	namespace := c.NewNamespace(t)
	startPair(t, c, newLine(t, c, true), "--exception-namespace", namespace)
	c.Install(t, enforcing("names", "kinds: [Pod], names: [first]", denyAll))
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "first"), "not here"))
	// The edit needs no new route.
	c.Install(t, enforcing("names", "kinds: [Pod], names: [second]", denyAll))
	harness.Must(t, errors.Join(harness.Refused(askPod(t, c, namespace, "second"), "not here"), askPod(t, c, namespace, "first")))

	exception := c.Apply(t, `{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {namespace: `+namespace+`, name: pods},
  spec: {exceptions: [{policyName: names, ruleNames: [r]}], match: {any: [{resources: {kinds: [Pod]}}]}}}`)[0]
	harness.Eventually(t, func() error { return askPod(t, c, namespace, "second") })
	harness.Must(t, c.Client.Delete(t.Context(), exception))
	harness.Eventually(t, func() error { return harness.Refused(askPod(t, c, namespace, "second"), "not here") })
}

func TestG20_AReplicaThatCannotCatchUpGivesNoVerdict(t *testing.T) {
	c := harness.Shared(t)
	namespace, line := c.NewNamespace(t), newLine(t, c, false)
	leader := startPair(t, c, line)
	first := enforcing("names", "kinds: [Pod], names: [first]", denyAll)
	c.Install(t, first)
	enforces := func(name string) error {
		return errors.Join(harness.Refused(askPod(t, c, namespace, name), "not here"), askPod(t, c, namespace, "other"))
	}
	harness.Must(t, enforces("first"))

	// Being cut off costs nothing while the policies stay the same, even under a new leader.
	line.cut()
	before, err := validatingConfiguration(t, c)
	harness.Must(t, err)
	leader.Stop()
	c.StartGate(t, "--webhook-url", strings.Split(*before.Webhooks[0].ClientConfig.URL, "/validate")[0], "--shutdown-delay", "0s")
	harness.Eventually(t, func() error {
		now, err := validatingConfiguration(t, c)
		if err == nil && now.Generation == before.Generation {
			err = errors.New("the new leader has not written its stamp")
		}
		return err
	})
	harness.Must(t, enforces("first"))

	c.Install(t, strings.Replace(first, "first", "second", 1))
	harness.Must(t, harness.Refused(askPod(t, c, namespace, "second"), "failed calling webhook", "older policies than the leader"))
	line.down.Store(false)
	harness.Must(t, enforces("second"))
}

func TestG20_AnExclusionEndsWithItsLabelOnALaggingReplica(t *testing.T) {
	c := harness.Shared(t)
	namespace := c.NewNamespace(t, "stage=migration")
	startPair(t, c, newLine(t, c, true))
	c.Install(t, enforcing("team", "kinds: [Pod]", "exclude: {any: [{resources: {namespaceSelector: {matchLabels: {stage: migration}}}}]}, "+needsTeam))
	harness.Must(t, askPod(t, c, namespace, "web"))
	_, err := c.Kubectl(t, "", "label", "namespace", namespace, "stage-")
	harness.Must(t, err)
	harness.Eventually(t, func() error { return harness.Refused(askPod(t, c, namespace, "web"), "needs a team") })
}

// After a restore, a watch from a revision that etcd has yet to reach is accepted, and tells of nothing.
func TestG20_AReplicaThatOutlivesARestoreFollowsIt(t *testing.T) {
	c := harness.NewCluster(t, harness.Path("charts", "attestgate", "crds"))
	namespace := c.NewNamespace(t)
	c.StartGate(t, "--shutdown-delay", "0s")
	first := enforcing("names", "kinds: [Pod], names: [first]", denyAll)
	c.Install(t, first)
	restore := c.Backup(t)
	for range 300 {
		c.NewNamespace(t)
	}
	c.Install(t, strings.Replace(first, "first", "second", 1))
	restore()
	harness.Eventually(t, func() error {
		return errors.Join(harness.Refused(askPod(t, c, namespace, "first"), "not here"), askPod(t, c, namespace, "second"))
	})
}
