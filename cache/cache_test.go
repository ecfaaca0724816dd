package cache_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/attestgate/attestgate/cache"
)

// source counts its loads, and each value is the count at that load.
type source struct {
	entry cache.Entry[int]
	takes time.Duration
	down  atomic.Bool
	loads atomic.Int32
}

var errDown = errors.New("down")

func (s *source) load(ctx context.Context) (cache.Entry[int], error) {
	entry := s.entry
	entry.Value = int(s.loads.Add(1))
	select {
	case <-time.After(s.takes):
	case <-ctx.Done():
		return entry, ctx.Err()
	}
	if s.down.Load() {
		return entry, errDown
	}
	return entry, nil
}

func (s *source) gives(t *testing.T, c *cache.Cache[string, int], key string, want int) {
	t.Helper()
	if got, err := c.Get(t.Context(), key, s.load); got != want || err != nil {
		t.Fatalf("%s: got %d, %v; want %d", key, got, err, want)
	}
}

func TestG18_HitsDoNotExtendALifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, s := cache.New[string, int](cache.Options{}), &source{entry: cache.Entry[int]{TTL: time.Minute}}
		for range 60 {
			s.gives(t, c, "a", 1)
			time.Sleep(time.Second)
		}
		if _, ok := c.Peek("a"); ok {
			t.Error("Peek returned an expired entry")
		}
		s.gives(t, c, "a", 2)
	})
}

func TestG18_LeastRecentlyUsedGoesAtEitherLimit(t *testing.T) {
	for _, opts := range []cache.Options{{MaxEntries: 2}, {MaxBytes: 25}} {
		c, s := cache.New[string, int](opts), &source{entry: cache.Entry[int]{TTL: time.Hour, Size: 10}}
		s.gives(t, c, "a", 1)
		s.gives(t, c, "b", 2)
		s.gives(t, c, "a", 1)
		s.gives(t, c, "c", 3)
		s.gives(t, c, "a", 1)
		s.gives(t, c, "b", 4)
		if got, want := c.Stats(), (cache.Stats{Hits: 2, Misses: 4, Entries: 2, Bytes: 20}); got != want {
			t.Errorf("%+v: got %+v", opts, got)
		}
	}
}

func TestAnEntryOverTheLimitEvictsNothing(t *testing.T) {
	c := cache.New[string, int](cache.Options{MaxBytes: 10})
	c.Put("small", cache.Entry[int]{TTL: time.Hour, Size: 10})
	c.Put("large", cache.Entry[int]{TTL: time.Hour, Size: 11})
	if _, ok := c.Peek("small"); !ok || c.Stats().Entries != 1 {
		t.Errorf("got %+v", c.Stats())
	}
}

func TestG18_ErrorsAndPanicsAreNotStored(t *testing.T) {
	c, s := cache.New[string, int](cache.Options{}), &source{entry: cache.Entry[int]{TTL: time.Hour}}
	s.down.Store(true)
	if _, err := c.Get(t.Context(), "a", s.load); !errors.Is(err, errDown) {
		t.Fatal(err)
	}
	if _, err := c.Get(t.Context(), "a", func(context.Context) (cache.Entry[int], error) { panic("oops") }); err == nil {
		t.Fatal("a panic gave no error")
	}
	s.down.Store(false)
	s.gives(t, c, "a", 2)
}

func TestG19_CallersShareALoadThatOutlivesTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, s := cache.New[string, int](cache.Options{}), &source{takes: time.Second}
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := c.Get(impatient, "a", s.load); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		var all sync.WaitGroup
		for range 100 {
			all.Go(func() {
				if got, err := c.Get(t.Context(), "a", s.load); got != 1 || err != nil {
					t.Error(got, err)
				}
			})
		}
		all.Wait()
		s.gives(t, c, "a", 2) // with no lifetime it was not kept
	})
}

func TestALoadHasItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, s := cache.New[string, int](cache.Options{LoadTimeout: time.Second}), &source{takes: time.Hour}
		if _, err := c.Get(t.Context(), "a", s.load); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
	})
}

func TestRefreshKeepsCallersFromWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cache.New[string, int](cache.Options{})
		s := &source{takes: time.Second, entry: cache.Entry[int]{TTL: time.Hour, RefreshAfter: time.Minute}}
		s.gives(t, c, "a", 1)
		time.Sleep(time.Minute)
		if _, ok := c.Peek("a"); ok {
			t.Fatal("Peek would keep an entry from ever being refreshed")
		}
		s.gives(t, c, "a", 1)
		time.Sleep(2 * time.Second)
		s.gives(t, c, "a", 2)

		s.down.Store(true)
		time.Sleep(time.Minute)
		for range 5 {
			s.gives(t, c, "a", 2)
			time.Sleep(time.Second)
		}
		if loads := s.loads.Load(); loads != 3 {
			t.Errorf("%d loads, want one try during the outage", loads)
		}
		time.Sleep(time.Hour)
		if _, err := c.Get(t.Context(), "a", s.load); !errors.Is(err, errDown) {
			t.Errorf("an outage outlasted the lifetime, and got %v", err)
		}
	})
}

func Example() {
	lengths := cache.New[string, int](cache.Options{MaxEntries: 100})
	for range 2 {
		length, _ := lengths.Get(context.Background(), "word", func(context.Context) (cache.Entry[int], error) {
			fmt.Println("loading")
			return cache.Entry[int]{Value: len("word"), TTL: time.Minute}, nil
		})
		fmt.Println(length)
	}
	// Output:
	// loading
	// 4
	// 4
}

func TestStopUnwantedEndsALoadWithItsLastCaller(t *testing.T) {
	c := cache.New[string, int](cache.Options{StopUnwanted: true})
	loads := make(chan context.Context, 1)
	load := func(ctx context.Context) (cache.Entry[int], error) {
		loads <- ctx
		<-ctx.Done()
		return cache.Entry[int]{Value: 1, TTL: time.Hour}, nil
	}
	last, leave := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	callers.Go(func() { _, _ = c.Get(last, "a", load) })
	loading := <-loads
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _ = c.Get(gone, "a", load); loading.Err() != nil {
		t.Fatal("one caller ended another's load")
	}
	leave()
	if callers.Wait(); loading.Err() == nil {
		t.Fatal("the load went on with no caller")
	}
	if got, _ := c.Get(t.Context(), "a", func(context.Context) (cache.Entry[int], error) { return cache.Entry[int]{Value: 2}, nil }); got != 2 {
		t.Errorf("a later caller got %d from the stopped load", got)
	}
}
