package install

import (
	"bytes"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const day = 24 * time.Hour

func step(t *testing.T, k keyring, data map[string][]byte, now time.Time, settled bool) map[string][]byte {
	t.Helper()
	next, err := k.next(data, now, settled)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

// A replica and an API server may each be one step behind the other.
func TestG34_EveryStepOfARotationKeepsBothCertificatesTrusted(t *testing.T) {
	k, now := keyring{host: "attestgate.attestgate.svc", lifetime: 90 * day}, time.Now()
	data, settled := step(t, k, nil, now, false), false
	changes := map[string]int{}
	for range 200 {
		now = now.Add(5 * day)
		next := step(t, k, data, now, settled)
		for _, pair := range [][2]map[string][]byte{{data, next}, {next, data}} {
			mixed := maps.Clone(pair[0])
			if mixed[caCertKey] = pair[1][caCertKey]; k.serving(mixed, now.Add(5*day)) == nil {
				t.Fatalf("after %v, a handshake would fail", changes)
			}
		}
		for key := range next {
			if !bytes.Equal(data[key], next[key]) {
				changes[key]++
			}
		}
		data, settled = next, maps.EqualFunc(data, next, bytes.Equal)
	}
	// Each of three new CAs joins the bundle, and its predecessor leaves it.
	if changes[caKeyKey] != 3 || changes[caCertKey] != 6 || changes[corev1.TLSCertKey] < 1000/90 {
		t.Errorf("changes in 1,000 days: %v", changes)
	}
}

func TestG34_ANewCAWaitsUntilItIsPublished(t *testing.T) {
	k, now := keyring{host: "127.0.0.1", lifetime: day}, time.Now()
	first := step(t, k, nil, now, false)
	delete(first, caKeyKey)
	second := step(t, k, step(t, k, first, now, true), now, false)
	if len(unexpired(second[caCertKey], now)) != 2 || !bytes.Equal(first[corev1.TLSCertKey], second[corev1.TLSCertKey]) {
		t.Error("the serving certificate changed before its CA was published")
	}
}

func TestG34_UnusableCertificatesAreReplacedAtOnce(t *testing.T) {
	k, now := keyring{host: "127.0.0.1", lifetime: day}, time.Now()
	for name, data := range map[string]map[string][]byte{
		"expired":      step(t, k, nil, now.Add(-2*day), false),
		"expired CA":   step(t, k, nil, now.Add(-10*day), false),
		"another host": step(t, keyring{host: "other.svc", lifetime: day}, nil, now, false),
		"garbled":      {caCertKey: []byte("?"), corev1.TLSCertKey: []byte("?")},
	} {
		if k.serving(data, now) != nil || k.serving(step(t, k, data, now, false), now) == nil {
			t.Errorf("%s: not replaced", name)
		}
	}
}
