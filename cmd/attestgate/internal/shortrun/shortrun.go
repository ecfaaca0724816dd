// Package shortrun makes the collector lazier for every command but serve.
//
// The linked libraries allocate 9 MB as they initialise, which at the default setting
// costs two collections: a quarter of the CPU time of verifying one image. Main runs
// too late to prevent them, but a package that imports so little is initialised early.
package shortrun

import (
	"os"
	"runtime"
	"runtime/debug"
)

// maxLazyHeap ends the laziness, which would take five times the memory that a very large input needs.
const maxLazyHeap = 1 << 30

func init() {
	if len(os.Args) > 1 && os.Args[1] != "serve" && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
		watchHeap(0)
	}
}

// watchHeap runs again after each collection.
func watchHeap(collections int) {
	var stats runtime.MemStats
	if collections > 0 {
		runtime.ReadMemStats(&stats)
	}
	if stats.NextGC > maxLazyHeap {
		debug.SetGCPercent(100)
		return
	}
	runtime.AddCleanup(new(*int), watchHeap, collections+1)
}
