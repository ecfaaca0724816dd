package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/sigstore/sigstore-go/pkg/tuf"
	"github.com/spf13/pflag"

	"github.com/attestgate/attestgate/verify"
	"github.com/attestgate/attestgate/verify/cloud"
	"github.com/attestgate/attestgate/verify/registry"
)

var cloudProviders = []string{"amazon", "azure", "google", "github"}

// registryFlags are the registry and trust flags of every command that verifies images.
type registryFlags struct {
	opts                                  verify.Options
	insecure                              bool
	caFile, certFile, keyFile, serverName string
	trustedRootFile, tufRootFile          string

	login    authn.AuthConfig
	useCloud bool

	serving      bool
	allowNetwork []string
}

func (f *registryFlags) registerShared(flags *pflag.FlagSet) {
	flags.BoolVar(&f.opts.Registry.AllowHTTP, "allow-http-registry", false, "read registries that do not speak TLS over plain HTTP, with credentials")
	flags.StringVar(&f.caFile, "registry-cacert", "", "PEM `file` of CAs to trust beside the system's, for registries, Rekor and TUF")
	flags.StringVar(&f.certFile, "registry-client-cert", "", "PEM `file` of a client certificate for registries")
	flags.StringVar(&f.keyFile, "registry-client-key", "", "PEM `file` of that certificate's private key")
	flags.StringToStringVar(&f.opts.Registry.Mirrors, "registry-mirror", nil, "read a registry or repository prefix from another, as `FROM=TO`")
	flags.StringVar(&f.trustedRootFile, "trusted-root", "", "Sigstore trusted_root.json `file` to use instead of TUF")
	flags.StringVar(&f.opts.TUF.Mirror, "tuf-mirror", "", "`URL` of the TUF repository with the trust root (default $TUF_MIRROR, or public Sigstore)")
	flags.StringVar(&f.tufRootFile, "tuf-root", "", "initial root.json `file` of that repository (default $TUF_ROOT_JSON, or public Sigstore's)")
}

// register adds the flags of a command that runs as its user, with the Docker config and no fence.
func (f *registryFlags) register(flags *pflag.FlagSet) {
	f.registerShared(flags)
	flags.BoolVar(&f.insecure, "allow-insecure-registry", false, "accept a registry's TLS certificate unchecked")
	flags.StringVar(&f.serverName, "registry-server-name", "", "`name` to expect in a registry's TLS certificate")
	flags.StringVar(&f.login.Username, "registry-username", "", "user `name` to use instead of the Docker config")
	flags.StringVar(&f.login.Password, "registry-password", "", "that user's `password`")
	flags.StringVar(&f.login.RegistryToken, "registry-token", "", "bearer `token` to use instead of the Docker config")
	flags.BoolVar(&f.useCloud, "k8s-keychain", false, "also sign in to ECR, ACR, Google and GitHub registries with this machine's identity")
}

// registerServe adds the flags of the gate, in place of register.
func (f *registryFlags) registerServe(flags *pflag.FlagSet) {
	f.registerShared(flags)
	f.serving = true
	flags.StringSliceVar(&f.allowNetwork, "allow-network", nil, "loopback, link-local or metadata `CIDR` that may be reached")
	flags.DurationVar(&f.opts.Registry.TagTTL, "tag-ttl", 0, "reuse a tag's digest for this long instead of asking the registry each time")
	flags.DurationVar(&f.opts.PassTTL, "verify-ttl", time.Hour, "reuse a digest's verification for this long")
	flags.StringSliceVar(&f.opts.Registry.Providers, "registry-providers", cloudProviders, "cloud identities for policies that name none")
}

// options returns what to give verify.New. Its Registry.Fence is set for the gate.
func (f *registryFlags) options() (opts verify.Options, err error) {
	opts = f.opts
	opts.Registry.Cloud = cloud.Keychains()
	opts.TUF.Mirror = cmp.Or(opts.TUF.Mirror, os.Getenv("TUF_MIRROR"))
	tufRootFile := cmp.Or(f.tufRootFile, os.Getenv("TUF_ROOT_JSON"))
	switch {
	case opts.Registry.TagTTL < 0 || opts.PassTTL < 0:
		return opts, errors.New("--tag-ttl and --verify-ttl cannot be negative")
	case (f.login.Username == "") != (f.login.Password == ""):
		return opts, errors.New("--registry-username and --registry-password go together")
	case f.serving:
		opts.NoCache = opts.PassTTL == 0
		if opts.Registry.Fence, err = registry.NewFence(f.allowNetwork...); err != nil {
			return opts, err
		}
	default:
		opts.Registry.AllowLocalHTTP, opts.Registry.Keychain = true, authn.DefaultKeychain
		if f.login != (authn.AuthConfig{}) {
			opts.Registry.Keychain = fixedLogin(f.login)
		}
		if f.useCloud {
			opts.Registry.Providers = cloudProviders
		}
		tufRootFile = cmp.Or(tufRootFile, useCosignTUF(&opts.TUF))
	}
	if opts.Registry.TLS, err = f.tlsConfig(); err != nil {
		return opts, err
	}
	if opts.TrustedRoot, err = readTrustFile("--trusted-root", f.trustedRootFile); err != nil {
		return opts, err
	}
	opts.TUF.Root, err = readTrustFile("--tuf-root", tufRootFile)
	return opts, err
}

// useCosignTUF shares cosign's TUF cache and the mirror that "cosign initialize" chose.
// It returns the root.json that was kept for a private mirror, if any.
func useCosignTUF(opts *verify.TUF) (rootFile string) {
	if opts.CacheDir = os.Getenv("TUF_ROOT"); opts.CacheDir == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return ""
		}
		opts.CacheDir = filepath.Join(home, ".sigstore", "root")
	}
	var remote struct{ Mirror string }
	if data, err := os.ReadFile(filepath.Join(opts.CacheDir, "remote.json")); err == nil && json.Unmarshal(data, &remote) == nil {
		opts.Mirror = cmp.Or(opts.Mirror, remote.Mirror)
	}
	rootFile = filepath.Join(opts.CacheDir, tuf.URLToPath(opts.Mirror), "root.json")
	if _, err := os.Stat(rootFile); err != nil || cmp.Or(opts.Mirror, tuf.DefaultMirror) == tuf.DefaultMirror {
		return ""
	}
	return rootFile
}

func (f *registryFlags) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: f.insecure, ServerName: f.serverName}
	if f.caFile != "" {
		system, _ := x509.SystemCertPool()
		pool, err := readCAs("--registry-cacert", f.caFile, system)
		if config.RootCAs = pool; err != nil {
			return nil, err
		}
	}
	if f.certFile != "" || f.keyFile != "" {
		// Loading it for each handshake lets a mounted certificate be renewed.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert, certErr := readTrustFile("certificate", f.certFile)
			key, keyErr := readTrustFile("key", f.keyFile)
			indentation := regexp.MustCompile(`(?m)^[ \t]+`)
			pair, err := tls.X509KeyPair(indentation.ReplaceAll(cert, nil), indentation.ReplaceAll(key, nil))
			return &pair, cmp.Or(certErr, keyErr, err)
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("--registry-client-cert and --registry-client-key: %w", err)
		}
	}
	return config, nil
}

// fixedLogin is a keychain with one login for every registry.
type fixedLogin authn.AuthConfig

func (l fixedLogin) Resolve(authn.Resource) (authn.Authenticator, error) {
	return authn.FromConfig(authn.AuthConfig(l)), nil
}
