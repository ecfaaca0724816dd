package server

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/webhook/install"
)

// minCertificateLifetime leaves each step of a rotation a moment to spread.
const minCertificateLifetime = 5 * time.Second

// Options configures [Run]. docs/serve.md describes each under its flag.
type Options struct {
	install.Options
	Config *rest.Config
	Verify verify.Options

	// CertificateDir holds mounted certificates. Without it the gate issues its own, which live CertificateLifetime.
	CertificateDir      string
	CertificateLifetime time.Duration

	// With ClientCAs, a caller needs a certificate from one of them, whose common name is among ClientNames.
	ClientCAs   *x509.CertPool
	ClientNames []string

	// ExceptionNamespaces are where PolicyExceptions count; "*" means all.
	ExceptionNamespaces []string
	PinPodsOnly         bool
	// PullSecrets names Secrets in Namespace that every ClusterPolicy signs in to registries with.
	PullSecrets []string

	ScanInterval             time.Duration
	RegistryRate, ReportRate float64

	// An empty MetricsListen, PprofListen or OTLPEndpoint turns that part off.
	Listen, MetricsListen, PprofListen, OTLPEndpoint string
	// MetricsOptional lets the gate run although MetricsListen is taken.
	MetricsOptional bool
	// ShutdownDelay is how long requests are still taken after the gate has stopped being ready.
	ShutdownDelay time.Duration
}

// complete checks the options, and returns the host that the API server will expect in the certificate.
func (o *Options) complete() (host string, err error) {
	o.ExcludedNamespaces = slices.Compact(slices.Sorted(slices.Values(append(slices.Clone(o.ExcludedNamespaces), o.Namespace))))
	named := slices.DeleteFunc(slices.Clone(o.ExceptionNamespaces), func(name string) bool { return name == "*" })
	for _, name := range slices.Concat(o.ExcludedNamespaces, named) {
		if validation.IsDNS1123Label(name) != nil {
			return "", fmt.Errorf("%q is not the name of a namespace", name)
		}
	}
	if o.CertificateLifetime < minCertificateLifetime {
		return "", fmt.Errorf("--certificate-lifetime must be at least %v", minCertificateLifetime)
	}
	if (o.ClientCAs == nil) != (len(o.ClientNames) == 0) {
		// A cluster's CA also vouches for every node, and often for people.
		return "", errors.New("--client-ca and --client-name need each other")
	}
	if o.ScanInterval < time.Second || !(o.RegistryRate > 0 && o.ReportRate > 0) {
		return "", errors.New("--scan-interval must be at least 1s, and --scan-registry-rate and --report-rate above 0")
	}
	if o.OTLPEndpoint != "" && !strings.HasPrefix(o.OTLPEndpoint, "http://") && !strings.HasPrefix(o.OTLPEndpoint, "https://") {
		return "", errors.New("--otlp-endpoint must be http://HOST:PORT or https://HOST:PORT")
	}
	if o.WebhookURL == "" {
		return o.Service + "." + o.Namespace + ".svc", nil
	}
	address, err := url.Parse(o.WebhookURL)
	if err != nil || address.Hostname() == "" || strings.TrimSuffix(o.WebhookURL, "/") != "https://"+address.Host {
		return "", errors.New("--webhook-url must be https://HOST or https://HOST:PORT")
	}
	if address.Host == o.Listen {
		o.ShutdownDelay = 0 // nothing stands in front that could send requests elsewhere
	}
	return address.Hostname(), nil
}
