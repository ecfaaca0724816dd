package verify_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/verify/verifytest"
)

// claimLayers makes every image of the registry list one attestation of a size, which never arrives.
func claimLayers(w *world, size int) (downloads *atomic.Int32) {
	downloads = &atomic.Int32{}
	w.Intercept(func(rw http.ResponseWriter, req *http.Request) bool {
		if strings.Contains(req.URL.Path, "/blobs/") {
			downloads.Add(1)
			rw.(http.Flusher).Flush()
			stall(rw, req)
			return true
		}
		listed := strings.HasSuffix(req.URL.Path, ".att")
		if listed {
			fmt.Fprintf(rw, `{"layers":[{"digest":%q,"size":%d}]}`, digestOf([]byte(req.URL.Path)), size)
		}
		return listed
	})
	return downloads
}

func TestG22_LargeLayersWaitForRoomAndDelayNothingElse(t *testing.T) {
	w, signer, signature := signedWorld(t, verifytest.RegistryOptions{})
	w.passes(signature)
	downloads := claimLayers(w, 40<<20)
	var all sync.WaitGroup
	for range 4 {
		q := attestationQuery(w.PushImage("app:large"), signer.Spec(), scan)
		all.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			_, _ = w.verifier.Verify(ctx, q)
		})
	}
	eventually(t, "a download", func() bool { return downloads.Load() > 0 })
	if all.Wait(); downloads.Load() != 1 {
		t.Errorf("%d layers of 40 MiB were read at once", downloads.Load())
	}

	other := verifytest.NewRegistry(verifytest.RegistryOptions{})
	defer other.Close()
	bystander := other.PushImage("app:v1")
	other.Attest(bystander, signer, verifytest.Legacy, scan, strings.Repeat("x", 1<<20))
	signature.NoCache = true
	for _, q := range []verify.Query{signature, attestationQuery(bystander, signer.Spec(), scan)} {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		w.Intercept(nil)
		if result, err := w.verifier.Verify(ctx, q); err != nil || !result.Verified() {
			t.Errorf("got %+v, %v", result, err)
		}
	}
}

func TestG21_AStalledRegistryLeavesRoomForTheLargestLayerOfAnother(t *testing.T) {
	w, signer, _ := signedWorld(t, verifytest.RegistryOptions{})
	other := newWorld(t, verifytest.RegistryOptions{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, each := range []*world{w, other} {
		downloads, q := claimLayers(each, registry.MaxBlobBytes), attestationQuery(each.PushImage("app:large"), signer.Spec(), scan)
		go func() { _, _ = w.verifier.Verify(ctx, q) }()
		eventually(t, "a download", func() bool { return downloads.Load() > 0 })
	}
}

func TestALargeListingIsReadOnceThereIsRoom(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image, signer := w.PushImage("app:v1"), verifytest.NewKeySigner()
		for n := range 3 {
			e := signer.Attestation(image, format, scan, n)
			e.Annotations["note"] = strings.Repeat("x", 100<<10)
			w.Attach(image, e)
		}
		if got := w.passes(attestationQuery(image, signer.Spec(), scan)).Statements; len(got) != 3 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestG22_WhatDecodesToTooMuchIsAnError(t *testing.T) {
	inEachFormat(t, func(t *testing.T, w *world, format verifytest.Format) {
		image, signer := w.PushImage("app:v1"), verifytest.NewKeySigner()
		dense := json.RawMessage(`{"a\u0062":1,"list":[` + strings.Repeat("{},", 300_000) + `{}],"z":{"list":[]}}`)
		w.Attest(image, signer, format, scan, dense)
		q := attestationQuery(image, signer.Spec(), scan)
		w.fails(q, "take more than 96 MiB decoded")
		if result, findings, err := w.verifier.Inspect(t.Context(), q); err != nil || !result.Verified() || !json.Valid(findings[0].Envelope) {
			t.Errorf("it cannot even be printed: %v", err)
		}
		q.Fields = "ab,z,absent"
		if got, want := w.passes(q).Statements[0].Predicate, (map[string]any{"ab": 1.0, "z": map[string]any{"list": []any{}}}); !reflect.DeepEqual(got, want) {
			t.Errorf("got %v", got)
		}
		w.restart(func(o *verify.Options) { o.MaxBytes = 256 << 20 })
		q.Fields = "list"
		w.passes(q)

		image = w.PushImage("app:v2")
		e := signer.Attestation(image, format, scan, nil)
		e.Layer = slices.Concat([]byte(`{"unknown":`), dense, []byte(","), e.Layer[1:])
		w.Attach(image, e)
		w.fails(attestationQuery(image, signer.Spec(), scan), "outside its predicate")
	})
}

func TestTheCacheCountsWhatAStatementTakes(t *testing.T) {
	w, signer, q := signedWorld(t, verifytest.RegistryOptions{})
	var components []any
	for n := range 20_000 {
		components = append(components, map[string]any{"name": fmt.Sprint("module-", n), "properties": []any{texts{"name": "a", "value": fmt.Sprint(n)}}})
	}
	w.Attest(q.Image, signer, verifytest.Legacy, scan, map[string]any{"components": components})
	q.PredicateType = scan
	statements := w.passes(q).Statements
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	with := heap()
	statements[0].Predicate = nil
	if takes, counted := with-heap(), w.verifier.CacheStats().Bytes; counted < takes || counted > 2*takes {
		t.Errorf("it takes %d bytes, and %d are counted", takes, counted)
	}
}
