package memory

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/policy"
)

func TestNoShapeOfJSONTakesMuchMoreThanItsWeight(t *testing.T) {
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	nested := strings.Repeat(`{"":`, 50) + "0" + strings.Repeat("}", 50)
	for _, item := range []string{`1`, `{}`, `{ }`, `[]`, `[[1]]`, `"ab"`, `{"\"":"\\"}`, `{"a":1}`, nested, `{"a":1,"b":1,"c":1,"d":1,"e":1,"f":1,"g":1,"h":1,"i":1}`} {
		text := []byte(`{"a":[` + strings.Repeat(item+",", 200_000/len(item)) + `0]}`)
		weight, before := new(scale).add(text), live()
		object, err := policy.Decode(text)
		if took := live() - before; err != nil || took > weight*11/10 {
			t.Errorf("%.20s: took %d bytes and weighs %d: %v", item, took, weight, err)
		}
		runtime.KeepAlive(object)
	}
}

func weighing(weight int64) []byte { return bytes.Repeat([]byte(","), int(weight/67)) }

func TestG20_PunctuationInAStringWeighsLikeOtherText(t *testing.T) {
	for _, text := range []string{"xxxxx", `{[,\"`, `\\{{{`} {
		var claim Claim
		body := `["` + strings.Repeat(text, 1<<20) + `"]`
		ctx, err := claim.Take(t.Context(), []byte(body))
		if err == nil {
			_, err = io.Copy(io.Discard, Counted(ctx, strings.NewReader(body)))
		}
		if claim.Release(); err != nil || claim.held > 7*int64(len(body)) {
			t.Errorf("%s: held %d bytes: %v", text, claim.held, err)
		}
	}
}

func TestG21_HeavyRequestsHoldUpNoLightOne(t *testing.T) {
	var heavy, light Claim
	defer heavy.Release()
	defer light.Release()
	heavyCtx, err := heavy.Take(t.Context(), weighing(budget()))
	if err != nil {
		t.Fatal(err)
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	lightCtx, err := light.Take(gone, weighing(1<<20))
	if err != nil {
		t.Errorf("a light review had to wait: %v", err)
	}
	for _, ctx := range []context.Context{heavyCtx, lightCtx} {
		if _, err := io.ReadAll(Counted(ctx, strings.NewReader(strings.Repeat("x", 4<<10)))); err != nil {
			t.Errorf("a reply the size of a key: %v", err)
		}
	}
}

func TestG23_RequestsShareOneBudget(t *testing.T) {
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	var first, second, usual, third Claim
	ctx, err := first.Take(t.Context(), weighing(budget()-1<<20))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := usual.Take(gone, weighing(ordinary)); err != nil {
		t.Errorf("a usual request had to wait: %v", err)
	}
	waiting, cancel := context.WithTimeout(t.Context(), maxReplyWait/50)
	defer cancel()
	if _, err := second.Take(waiting, weighing(8<<20)); !errors.Is(err, ErrBusy) {
		t.Errorf("a second large request got %v", err)
	}
	read := func(size int) error {
		_, err := io.ReadAll(Counted(ctx, strings.NewReader(strings.Repeat("x", size))))
		return err
	}
	if err := errors.Join(read(300<<10), read(300<<10)); err != nil {
		t.Errorf("replies that fit one after another: %v", err)
	}
	if err := read(400 << 10); err == nil {
		t.Error("a reply was read past the budget")
	}
	first.Release()
	defer third.Release()
	if _, err := third.Take(t.Context(), weighing(budget())); err != nil {
		t.Error(err)
	}
}

func BenchmarkUsualClaim(b *testing.B) {
	text := []byte(strings.Repeat(`"f:resources":{".":{},"f:limits":{"f:cpu":{}}},"name":"web","image":"registry.example.com/shop/web:v1",`, 50))
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		_, _ = new(Claim).Take(b.Context(), text)
	}
}
