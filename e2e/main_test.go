//go:build e2e

// Package e2e tests the attestgate binary against real programs. Run it with make test-e2e.
package e2e

import (
	"testing"

	"github.com/attestgate/attestgate/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
