//go:build !linux

package harness

// isolate does nothing where there are no network namespaces.
func isolate() error { return nil }
