//go:build bench

package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const webhookTimeout = 10 * time.Second

var admissions atomic.Uint64

// caller calls a gate's webhooks as the API server would.
type caller struct {
	// urls holds the mutating and then the validating webhooks of each kind.
	urls     map[string][]string
	roots    *x509.CertPool
	floorURL string
	client   *http.Client
}

// route reads from the webhook configurations where the workloads go.
func (c *caller) route(ctx context.Context, cluster client.Client) error {
	c.urls, c.roots = map[string][]string{}, x509.NewCertPool()
	for _, phase := range []string{"Mutating", "Validating"} {
		list := &unstructured.UnstructuredList{Object: object{"apiVersion": "admissionregistration.k8s.io/v1", "kind": phase + "WebhookConfiguration"}}
		// The two kinds have the same fields, as far as they are read here.
		var configurations []admissionregistrationv1.ValidatingWebhookConfiguration
		if err := cluster.List(ctx, list); err != nil {
			return err
		}
		must(0, json.Unmarshal(encode(list.Items), &configurations))
		for _, configuration := range configurations {
			for _, hook := range configuration.Webhooks {
				c.roots.AppendCertsFromPEM(hook.ClientConfig.CABundle)
				for kind, resource := range map[string]string{"Pod": "pods", "Deployment": "deployments"} {
					if covers(hook, resource) {
						c.urls[kind] = append(c.urls[kind], *hook.ClientConfig.URL)
					}
				}
			}
		}
	}
	if c.reconnect(); len(c.urls["Pod"]) == 0 {
		return errors.New("no webhook covers Pods")
	}
	return nil
}

func covers(hook admissionregistrationv1.ValidatingWebhook, resource string) bool {
	return must(metav1.LabelSelectorAsSelector(hook.NamespaceSelector)).Matches(labels.Set{"kubernetes.io/metadata.name": namespace}) &&
		must(metav1.LabelSelectorAsSelector(hook.ObjectSelector)).Matches(labels.Set{}) &&
		slices.ContainsFunc(hook.Rules, func(r admissionregistrationv1.RuleWithOperations) bool { return slices.Contains(r.Resources, resource) })
}

func (c *caller) routeFloor(mutating bool) {
	urls := []string{c.floorURL + "/mutate", c.floorURL + "/validate"}
	if !mutating {
		urls = urls[1:]
	}
	c.urls = map[string][]string{"Pod": urls, "Deployment": urls}
	c.reconnect()
}

// reconnect makes the next calls open new connections.
func (c *caller) reconnect() {
	if c.client != nil {
		c.client.CloseIdleConnections()
	}
	c.client = &http.Client{Timeout: webhookTimeout, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: c.roots}, MaxIdleConnsPerHost: 128, DisableCompression: true,
	}}
}

// outcome is the end of one admission. With err set, the gate gave no answer.
type outcome struct {
	allowed bool
	message string
	object  []byte
	took    time.Duration
	err     error
}

// admit takes a workload, under a new name and uid, through each webhook and its patch.
func (c *caller) admit(w *workload) (o outcome) {
	began, id := time.Now(), fmt.Appendf(nil, "%012d", admissions.Add(1))
	defer func() { o.took = time.Since(began) }()
	named := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte(placeholder), id) }
	head := named(w.head)
	o.object = named(w.object)
	for _, url := range c.urls[w.kind] {
		var review struct {
			Response struct {
				Allowed bool
				Status  struct{ Message string }
				Patch   []byte
			}
		}
		if err := c.post(url, slices.Concat(head, o.object, []byte("}}")), &review); err != nil {
			return outcome{err: err}
		}
		if o.allowed, o.message = review.Response.Allowed, review.Response.Status.Message; !o.allowed {
			break
		}
		if patch := review.Response.Patch; len(patch) > 0 {
			o.object = must(must(jsonpatch.DecodePatch(patch)).Apply(o.object))
		}
	}
	return o
}

func (c *caller) post(url string, body []byte, answer any) error {
	reply, err := c.client.Post(url+"?timeout="+webhookTimeout.String(), "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if body, err = io.ReadAll(reply.Body); err != nil || reply.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("%s: %s", reply.Status, body))
	}
	return json.Unmarshal(body, answer)
}

// check returns an error unless the outcome is the one that the workload was made for.
func (o outcome) check(w *workload) error {
	switch {
	case o.err != nil:
		return o.err
	case o.allowed != w.allowed:
		return fmt.Errorf("allowed is %v for %.300s\n%s", o.allowed, w.object, o.message)
	}
	for _, image := range w.pinned {
		if !bytes.Contains(o.object, []byte(`"`+image+`"`)) {
			return fmt.Errorf("%s is not pinned in %.2000s", image, o.object)
		}
	}
	return nil
}

var deniedBy = regexp.MustCompile(`(?m)^(?:  )?[a-z0-9-]+:`)

// summary holds what two gates must agree on: the policies and rules that refused, or else the labels and spec as admitted.
func (o outcome) summary() string {
	if !o.allowed {
		return "refused by " + strings.Join(slices.Sorted(slices.Values(deniedBy.FindAllString(o.message, -1))), " ")
	}
	admitted := decode(o.object)
	return string(encode([]any{at(admitted, "metadata", "labels"), admitted["spec"]}))
}
