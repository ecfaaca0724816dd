package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/registry"
)

// registryFlags are the registry and trust flags of every command that verifies images.
type registryFlags struct {
	allowHTTP    bool
	serving      bool
	allowNetwork []string
	tagTTL       time.Duration
}

// register adds the flags of a command that runs as its user, with the Docker config and no fence.
func (f *registryFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.allowHTTP, "allow-http-registry", false, "read registries that do not speak TLS over plain HTTP")
}

// registerServe adds the flags of the gate, in place of register.
func (f *registryFlags) registerServe(flags *pflag.FlagSet) {
	f.register(flags)
	f.serving = true
	flags.StringSliceVar(&f.allowNetwork, "allow-network", nil, "loopback, link-local or metadata `CIDR` that may be reached")
	flags.DurationVar(&f.tagTTL, "tag-ttl", 0, "reuse a tag's digest for this long instead of asking the registry each time")
}

// options returns what to give verify.New. Its Registry.Fence is set for the gate.
func (f *registryFlags) options() (opts verify.Options, err error) {
	opts.Registry = registry.Options{AllowHTTP: f.allowHTTP, TagTTL: f.tagTTL}
	if f.serving {
		opts.Registry.Fence, err = registry.NewFence(f.allowNetwork...)
	}
	return opts, err
}

func (f *registryFlags) verifier() (*verify.Verifier, error) {
	opts, err := f.options()
	if err != nil {
		return nil, err
	}
	return verify.New(opts)
}
