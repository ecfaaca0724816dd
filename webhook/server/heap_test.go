package server

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestTheHeapStaysBelowTheContainersLimit(t *testing.T) {
	for _, c := range []struct {
		file, text    string
		present, want int64
	}{
		{"memory.max", "1000\n", 1000, 800},
		{"memory.max", "1000\n", 500, 500},
		{"memory.max", "max\n", math.MaxInt64, math.MaxInt64},
		{"memory/memory.limit_in_bytes", "1000\n", math.MaxInt64, 800},
		{"memory/memory.limit_in_bytes", "9223372036854771712\n", math.MaxInt64, math.MaxInt64},
		{"other", "1000\n", 2000, 2000},
	} {
		if got := heapLimit(fstest.MapFS{c.file: {Data: []byte(c.text)}}, c.present); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
