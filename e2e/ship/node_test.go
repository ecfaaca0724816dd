//go:build e2e

package ship

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/attestgate/attestgate/e2e/harness"
)

// node does for the chart's Deployment and Service what a kubelet and kube-proxy would.
type node struct {
	*harness.Cluster
	// address is where the API server calls the Service.
	address    string
	targetPort intstr.IntOrString
	flags      []string

	mu        sync.Mutex
	endpoints []string
}

func inRelease(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: harness.Namespace, Name: name}
}

func newNode(t *testing.T, c *harness.Cluster) *node {
	var service corev1.Service
	harness.Must(t, c.Client.Get(t.Context(), inRelease("attestgate"), &service))
	port := service.Spec.Ports[0]
	n := &node{Cluster: c, address: fmt.Sprintf("%s:%d", service.Spec.ClusterIP, port.Port), targetPort: port.TargetPort}
	listener, err := net.Listen("tcp", n.address) // the cluster's service range is on loopback
	if err != nil {
		t.Logf("the API server will call a URL instead of the Service: %v", err)
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		harness.Must(t, err)
		n.address = listener.Addr().String()
		n.flags = []string{"--webhook-url=https://" + n.address}
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go n.forward(connection)
		}
	}()
	return n
}

// forward joins a connection to one endpoint. Like kube-proxy, it tries no other.
func (n *node) forward(front net.Conn) {
	defer front.Close()
	var endpoint string
	n.mu.Lock()
	if len(n.endpoints) > 0 {
		endpoint = n.endpoints[rand.IntN(len(n.endpoints))]
	}
	n.mu.Unlock()
	back, err := net.Dial("tcp", endpoint)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(back, front)
		back.Close()
	}()
	_, _ = io.Copy(front, back)
}

// withdraw sends a replica no new connection.
func (n *node) withdraw(replica *harness.Gate) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endpoints = slices.DeleteFunc(n.endpoints, func(address string) bool { return address == replica.Address })
}

func (n *node) template(t *testing.T) corev1.PodTemplateSpec {
	var deployment appsv1.Deployment
	harness.Must(t, n.Client.Get(t.Context(), inRelease("attestgate"), &deployment))
	return deployment.Spec.Template
}

// start runs the Deployment's container as its ServiceAccount, and adds it to the Service once
// its probes pass. In its arguments, only ports and mount paths are moved.
func (n *node) start(t *testing.T) *harness.Gate {
	t.Helper()
	spec := n.template(t).Spec
	container := spec.Containers[0]
	moves, addresses := n.mount(t, spec), map[string]string{}
	for _, port := range container.Ports {
		addresses[port.Name] = harness.FreeAddress(t)
		moves = append(moves, fmt.Sprintf("=:%d", port.ContainerPort), "="+addresses[port.Name])
	}
	cmd := exec.Command(harness.Binary())
	for _, arg := range slices.Concat(container.Args, n.flags) {
		cmd.Args = append(cmd.Args, strings.NewReplacer(moves...).Replace(arg))
	}
	cmd.Env = []string{"KUBECONFIG=" + n.kubeconfig(t, spec.ServiceAccountName)}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.ResourceFieldRef.Resource == "limits.memory" {
			variable.Value = fmt.Sprint(container.Resources.Limits.Memory().Value())
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}

	replica := &harness.Gate{Process: harness.Start(t, cmd), Address: addresses[n.targetPort.StrVal], Metrics: addresses["metrics"]}
	harness.Eventually(t, func() (err error) {
		if replica.Exited() {
			t.Fatal("the gate exited")
		}
		for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
			_, failure := (&harness.Gate{Metrics: addresses[probe.HTTPGet.Port.StrVal]}).Get(probe.HTTPGet.Path)
			err = errors.Join(err, failure)
		}
		return err
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endpoints = append(n.endpoints, replica.Address)
	return replica
}

// mount writes each volume to a folder, and returns the mount paths, each followed by its folder.
func (n *node) mount(t *testing.T, spec corev1.PodSpec) (moves []string) {
	for _, mount := range spec.Containers[0].VolumeMounts {
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		var configMap corev1.ConfigMap
		var secret corev1.Secret
		if volume.Secret != nil {
			harness.Must(t, n.Client.Get(t.Context(), inRelease(volume.Secret.SecretName), &secret))
		} else {
			harness.Must(t, n.Client.Get(t.Context(), inRelease(volume.ConfigMap.Name), &configMap))
		}
		dir := t.TempDir()
		for name, text := range configMap.Data {
			harness.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o400))
		}
		for name, data := range secret.Data {
			harness.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o400))
		}
		moves = append(moves, mount.MountPath, dir)
	}
	return moves
}

func (n *node) kubeconfig(t *testing.T, serviceAccount string) string {
	var account corev1.ServiceAccount
	var token authenticationv1.TokenRequest
	harness.Must(t, n.Client.Get(t.Context(), inRelease(serviceAccount), &account))
	harness.Must(t, n.Client.SubResource("token").Create(t.Context(), &account, &token))
	config, err := clientcmd.LoadFromFile(n.Kubeconfig)
	harness.Must(t, err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: token.Status.Token}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, clientcmd.WriteToFile(*config, path))
	return path
}
