package server

import (
	"io/fs"
	"strconv"
	"strings"
)

// heapLimit returns the least of Go's present limit and four fifths of the container's. The
// rest is for what Go does not count, such as the program's code and the sockets' buffers.
func heapLimit(cgroup fs.FS, present int64) int64 {
	for _, name := range []string{"memory.max", "memory/memory.limit_in_bytes"} {
		text, _ := fs.ReadFile(cgroup, name) // only one of them exists, and only in a container
		// For no limit, cgroup v2 writes "max" and v1 a number near the largest.
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 62); err == nil {
			return min(present, limit/5*4)
		}
	}
	return present
}
