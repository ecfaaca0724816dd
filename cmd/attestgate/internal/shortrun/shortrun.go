// Package shortrun makes the collector lazier for every command but serve.
//
// The linked libraries allocate 9 MB as they initialise, which at the default setting
// costs two collections: a quarter of the CPU time of verifying one image. Main runs
// too late to prevent them, but a package that imports so little is initialised early.
package shortrun

import (
	"os"
	"runtime/debug"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] != "serve" && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
}
