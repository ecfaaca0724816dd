package install

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// secretName is that of the Secret, in the gate's namespace, that holds the certificates it issued.
const secretName = "attestgate-tls"

// Certificates are what the gate serves, and what the API server is told to trust.
type Certificates interface {
	// GetCertificate returns the current serving certificate, on every replica.
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// Renew is called on the leader with the CA bundle that is published. It returns
	// the one to publish, and how soon to call it again.
	Renew(ctx context.Context, published []byte) (bundle []byte, again time.Duration, err error)
}

// issued are certificates that the gate issues itself, and shares through a Secret.
type issued struct {
	keyring
	client  client.Client
	options Options
	current atomic.Pointer[tls.Certificate]

	// data is the Secret's as last read, and publishedAt is since when it has been that and been published.
	data        map[string][]byte
	publishedAt time.Time
}

// Issue returns certificates for a host that renew themselves until ctx ends. Any
// replica replaces missing or expired ones as it starts; the leader does the rest.
func Issue(ctx context.Context, live *cluster.Cluster, c client.Client, options Options, host string, lifetime time.Duration) (Certificates, error) {
	s := &issued{keyring: keyring{host: host, lifetime: lifetime}, client: c, options: options}
	err := retry.OnError(retry.DefaultRetry, work.Raced, func() error {
		return s.update(ctx, func(data map[string][]byte) (map[string][]byte, error) {
			if s.serving(data, time.Now()) != nil {
				return data, nil
			}
			return s.next(data, time.Now(), false)
		})
	})
	if err != nil {
		return nil, fmt.Errorf("keep certificates in the Secret %s/%s: %w", options.Namespace, secretName, err)
	}
	s.serve(s.data)
	source := cluster.Source{Resource: corev1.SchemeGroupVersion.WithResource("secrets"), Namespace: options.Namespace, Name: secretName}
	watch := cluster.Watch(ctx, live, source, func(object *unstructured.Unstructured, _ struct{}) struct{} {
		var secret corev1.Secret
		if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &secret) == nil {
			s.serve(secret.Data)
		}
		return struct{}{}
	}, nil)
	return s, watch.Wait(ctx)
}

func (s *issued) serve(data map[string][]byte) {
	if pair := s.serving(data, time.Now()); pair != nil {
		s.current.Store(pair)
	}
}

func (s *issued) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return s.current.Load(), nil
}

func (s *issued) Renew(ctx context.Context, published []byte) ([]byte, time.Duration, error) {
	err := s.update(ctx, func(data map[string][]byte) (map[string][]byte, error) {
		if data == nil {
			// A deleted Secret asks for a new CA, but the replicas still serve the old certificate.
			data = maps.Clone(s.data)
			delete(data, caKeyKey)
		}
		if s.publishedAt.IsZero() || !bytes.Equal(published, data[caCertKey]) || !maps.EqualFunc(data, s.data, bytes.Equal) {
			s.publishedAt = time.Now()
		}
		next, err := s.next(data, time.Now(), time.Since(s.publishedAt) >= s.settle())
		if !maps.EqualFunc(data, next, bytes.Equal) {
			s.publishedAt = time.Time{}
		}
		return next, err
	})
	return s.data[caCertKey], s.settle() / 2, err
}

func (s *issued) update(ctx context.Context, change func(map[string][]byte) (map[string][]byte, error)) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.options.Namespace, Name: secretName}}
	done, err := controllerutil.CreateOrUpdate(ctx, s.client, secret, func() (err error) {
		if secret.Data, err = change(secret.Data); err != nil {
			return err
		}
		return adopt(ctx, s.client, s.options.Owner, secret)
	})
	if err != nil {
		return err
	}
	if s.data = secret.Data; done != controllerutil.OperationResultNone {
		slog.Info("certificates "+string(done), "secret", secretName)
	}
	return nil
}

// mounted are certificates that someone else keeps in a folder.
type mounted struct {
	*certwatcher.CertWatcher
	caFile string
}

// Mount returns the certificates in a folder's tls.crt, tls.key and ca.crt, and follows them until ctx ends.
func Mount(ctx context.Context, dir string) (Certificates, error) {
	watcher, err := certwatcher.New(filepath.Join(dir, corev1.TLSCertKey), filepath.Join(dir, corev1.TLSPrivateKeyKey))
	if err != nil {
		return nil, fmt.Errorf("read the certificate in %s: %w", dir, err)
	}
	go func() {
		if err := watcher.Start(ctx); err != nil {
			slog.Error("cannot follow the certificate", "folder", dir, "error", err)
		}
	}()
	m := mounted{watcher, filepath.Join(dir, caCertKey)}
	_, _, err = m.Renew(ctx, nil)
	return m, err
}

// Renew keeps the CA before the present one, since volumes do not change on all replicas at once.
func (m mounted) Renew(_ context.Context, published []byte) ([]byte, time.Duration, error) {
	authorities, err := certutil.CertsFromFile(m.caFile)
	if err != nil {
		return nil, 0, err
	}
	earlier := slices.DeleteFunc(unexpired(published, time.Now()), func(c *x509.Certificate) bool { return slices.ContainsFunc(authorities, c.Equal) })
	bundle, err := certutil.EncodeCertificates(append(authorities, earlier[:min(len(earlier), 1)]...)...)
	return bundle, 2 * time.Second, err
}
