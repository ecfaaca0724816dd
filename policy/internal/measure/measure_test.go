package measure

import "testing"

func TestCompare(t *testing.T) {
	const incomparable = 9
	for _, c := range []struct {
		a, b string
		want int
	}{
		{"1Gi", "1024Mi", 0}, {"1G", "1Gi", -1}, {"500m", "0.5", 0}, {"60m", "1h", 0}, {"1h30m", "90s", 1}, {"0", "1s", -1},
		{"1.10.0", "1.9.0", 1}, {"1.10", "1.9", -1}, {"1h", "1Gi", incomparable}, {"a", "a", incomparable},
		{"1e999999999", "1", incomparable}, {"1e-999999999", "1", incomparable},
	} {
		got, ok := Parse(c.a).Compare(Parse(c.b), true)
		if !ok {
			got = incomparable
		}
		if got != c.want {
			t.Errorf("%s against %s: got %d, want %d", c.a, c.b, got, c.want)
		}
	}
}

func FuzzCompare(f *testing.F) {
	f.Add("1.5Gi", "2e3")
	f.Add("5m", "1.2.3-rc.1")
	f.Fuzz(func(t *testing.T, a, b string) {
		forth, ok := Parse(a).Compare(Parse(b), true)
		if back, okBack := Parse(b).Compare(Parse(a), true); forth != -back || ok != okBack {
			t.Errorf("%d one way and %d the other", forth, back)
		}
	})
}
