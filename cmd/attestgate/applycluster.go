package main

import (
	"context"
	"errors"

	"github.com/attestgate/attestgate/policy/offline"
)

func (a *applyCommand) loadCluster(context.Context, *offline.Run) ([]*offline.Document, error) {
	return nil, errors.New("--cluster is not supported")
}
