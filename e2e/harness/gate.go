package harness

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"testing"
)

// Gate is a running attestgate serve.
type Gate struct {
	*Process
	// Address is the webhook's host and port, and Metrics that of metrics and health.
	Address, Metrics string
}

// StartGate runs attestgate serve as the cluster's user until the test ends, and
// waits until it has loaded its policies. It may reach plain HTTP registries on
// loopback. Flags given here override the defaults, such as --webhook-url.
func (c *Cluster) StartGate(t testing.TB, flags ...string) *Gate {
	t.Helper()
	return c.StartGateAt(t, FreeAddress(t), flags...)
}

// StartGateAt is StartGate with a given webhook address, for a restart.
func (c *Cluster) StartGateAt(t testing.TB, address string, flags ...string) *Gate {
	t.Helper()
	return c.StartBareGate(t, address, append([]string{"--allow-network", "127.0.0.0/8", "--allow-http-registry"}, flags...)...)
}

// StartBareGate is StartGateAt with the gate's own defaults for what it may reach.
func (c *Cluster) StartBareGate(t testing.TB, address string, flags ...string) *Gate {
	t.Helper()
	g := &Gate{Address: address, Metrics: FreeAddress(t)}
	g.Process = Start(t, exec.Command(Binary(), append([]string{
		"serve", "--kubeconfig", c.Kubeconfig, "--listen", g.Address, "--webhook-url", "https://" + g.Address, "--metrics-listen", g.Metrics,
	}, flags...)...))
	Eventually(t, func() error {
		if g.Exited() {
			t.Fatal("the gate exited")
		}
		_, err := g.Get("/readyz")
		return err
	})
	return g
}

// Get returns /metrics, /healthz or /readyz. Any status but 200 is an error.
func (g *Gate) Get(path string) (string, error) {
	response, err := http.Get("http://" + g.Metrics + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}
