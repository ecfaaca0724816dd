package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Namespace is the gate's own. Every cluster has it.
const Namespace = "attestgate"

// Cluster is etcd and kube-apiserver with the gate's CRDs. It has no nodes, and
// no controllers until [Cluster.StartControllers].
type Cluster struct {
	// Config, Kubeconfig (a file) and Client are those of the user "admin".
	Config     *rest.Config
	Kubeconfig string
	Client     client.Client

	env *envtest.Environment
	dir string
}

var shared *Cluster

// Shared returns the cluster that a package's tests use one after another. The
// policies, exceptions and gate installation that a test leaves are removed when it ends.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	if shared == nil {
		shared = startCluster(t, nil, Path("charts", "attestgate", "crds"))
	}
	t.Cleanup(func() { shared.reset(t) })
	return shared
}

// NewCluster starts a cluster for one test, with the CRDs in the given files and folders.
func NewCluster(t testing.TB, crds ...string) *Cluster {
	t.Helper()
	return NewClusterWith(t, nil, crds...)
}

// NewClusterWith is NewCluster with more flags for the API server, by name.
func NewClusterWith(t testing.TB, flags map[string]string, crds ...string) *Cluster {
	t.Helper()
	c := startCluster(t, flags, crds...)
	t.Cleanup(c.stop)
	return c
}

func startCluster(t testing.TB, flags map[string]string, crds ...string) *Cluster {
	t.Helper()
	log.SetLogger(logr.Discard())
	dir, err := os.MkdirTemp("", "attestgate-e2e")
	Must(t, err)
	c := &Cluster{dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig"), env: &envtest.Environment{
		BinaryAssetsDirectory:    filepath.Dir(Tool(t, "kube-apiserver")),
		CRDDirectoryPaths:        crds,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: patience},
		ErrorIfCRDPathMissing:    true,
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 2 * patience,
	}}
	server := c.env.ControlPlane.GetAPIServer()
	server.CertDir = dir
	server.Configure().
		Set("service-cluster-ip-range", "127.1.0.0/24").
		Set("advertise-address", "127.0.0.1").
		Set("feature-gates", "ImageVolume=true").
		Set("endpoint-reconciler-type", "none").
		Set("shutdown-watch-termination-grace-period", "1s")
	for name, value := range flags {
		server.Configure().Set(name, value)
	}
	c.Config, err = c.env.Start()
	Must(t, err)
	c.Config.WarningHandler = rest.NoWarnings{}
	Must(t, os.WriteFile(c.Kubeconfig, c.env.KubeConfig, 0o600))
	c.Client, err = client.New(c.Config, client.Options{})
	Must(t, err)
	c.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+Namespace+"}}")
	return c
}

func (c *Cluster) stop() {
	_ = c.env.Stop()
	os.RemoveAll(c.dir)
}

// WithoutAPIServer stops the API server, calls during, and starts it again on the same address.
func (c *Cluster) WithoutAPIServer(t testing.TB, during func()) {
	t.Helper()
	server := c.env.ControlPlane.GetAPIServer()
	Must(t, server.Stop())
	during()
	Must(t, server.Start())
}

// As returns the cluster as another user sees it. The user has no rights but its groups'.
func (c *Cluster) As(t testing.TB, name string, groups ...string) *Cluster {
	t.Helper()
	user, err := c.env.AddUser(envtest.User{Name: name, Groups: groups}, &rest.Config{QPS: -1, WarningHandler: rest.NoWarnings{}})
	Must(t, err)
	kubeconfig, err := user.KubeConfig()
	Must(t, err)
	other := *c
	other.Config, other.Kubeconfig = user.Config(), WriteFile(t, "kubeconfig", string(kubeconfig))
	other.Client, err = client.New(other.Config, client.Options{})
	Must(t, err)
	return &other
}

// StartControllers runs some of kube-controller-manager's controllers until the test
// ends, such as deployment, replicaset, garbagecollector and clusterrole-aggregation.
func (c *Cluster) StartControllers(t testing.TB, names ...string) {
	t.Helper()
	Start(t, exec.Command(Tool(t, "kube-controller-manager"), "--kubeconfig", c.Kubeconfig,
		"--leader-elect=false", "--secure-port=0", "--controllers", strings.Join(names, ",")))
}

// Kubectl runs kubectl with the given standard input. It returns all that was printed, also in the error.
func (c *Cluster) Kubectl(t testing.TB, stdin string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.Command(Tool(t, "kubectl"), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+filepath.Join(c.dir, "cache"))
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", args[0], err, out)
	}
	return string(out), err
}

// Backup copies etcd's data, and returns a function that puts the cluster back to it, revision and all.
func (c *Cluster) Backup(t testing.TB) (restore func()) {
	t.Helper()
	etcd, copied := c.env.ControlPlane.Etcd, filepath.Join(c.dir, "backup")
	c.WithoutAPIServer(t, func() { Must(t, os.CopyFS(copied, os.DirFS(etcd.DataDir))) })
	return func() {
		c.WithoutAPIServer(t, func() {
			Must(t, etcd.Stop())
			etcd.DataDir = copied
			Must(t, etcd.Start())
		})
	}
}
