package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/attestgate/attestgate/cache"
)

// loginTTL is how long a keychain's login must stay good. A changed Docker config file, or
// a cloud identity that is back, is noticed sooner. A changed Secret is other Credentials.
const loginTTL = time.Minute

// maxLogins bounds the logins from pull secrets that are tried on one repository.
const maxLogins = 16

var providerNames = []string{"default", "amazon", "azure", "google", "github"}

// Credentials says how to sign in to registries. The zero value means the client's defaults.
type Credentials struct {
	id       string
	insecure bool
	spec     *CredentialSpec
}

// CredentialSpec lists the sources of [Credentials].
type CredentialSpec struct {
	// DockerConfigs are the contents of pull Secrets (.dockerconfigjson or .dockercfg), in order.
	DockerConfigs [][]byte
	// Providers are any of "default", "amazon", "azure", "google" and "github".
	Providers []string
	// AllowInsecure accepts a registry's certificate unchecked, and plain HTTP without
	// credentials. The client's own identities are then not used.
	AllowInsecure bool
}

// NewCredentials costs one hash; the Docker configs are parsed only if a registry is read.
// The caller must not change the spec's slices afterwards.
func NewCredentials(spec CredentialSpec) (Credentials, error) {
	if len(spec.DockerConfigs) == 0 && len(spec.Providers) == 0 && !spec.AllowInsecure {
		return Credentials{}, nil
	}
	hash := sha256.New()
	fmt.Fprintln(hash, spec.AllowInsecure, spec.Providers)
	for _, config := range spec.DockerConfigs {
		hash.Write(binary.AppendUvarint(nil, uint64(len(config))))
		hash.Write(config)
	}
	return Credentials{string(hash.Sum(nil)), spec.AllowInsecure, &spec}, checkProviders(spec.Providers)
}

// ID is equal for equal credentials, and empty for the zero value.
func (c Credentials) ID() string { return c.id }

func checkProviders(providers []string) error {
	for _, provider := range providers {
		if !slices.Contains(providerNames, provider) {
			return fmt.Errorf("credential provider %q is not one of %s", provider, strings.Join(providerNames, ", "))
		}
	}
	return nil
}

// logins are the ways to sign in to one repository, in order, and what to say if none works.
type logins struct {
	each []authn.AuthConfig
	hint string
}

func anonymous(hint string) logins { return logins{[]authn.AuthConfig{{}}, hint} }

func (c *Client) loginsFor(ctx context.Context, image Image, creds Credentials) (logins, error) {
	return c.logins.Get(ctx, keyOf(image, creds, ""), func(ctx context.Context) (cache.Entry[logins], error) {
		spec := cmp.Or(creds.spec, &CredentialSpec{})
		found, lack := logins{hint: "the credentials were not accepted"}, "there are no credentials for it"
		for _, config := range spec.DockerConfigs {
			matching, err := matchDockerConfig(config, image)
			if err != nil {
				lack = "a pull secret is not a valid Docker config"
			}
			for _, login := range matching {
				if len(found.each) < maxLogins && !slices.Contains(found.each, login) {
					found.each = append(found.each, login)
				}
			}
		}
		for _, keychain := range c.keychains(spec) {
			login, err := fromKeychain(ctx, keychain, image)
			if err != nil {
				lack = "a credential helper or cloud identity gave no credentials"
			} else if *login != (authn.AuthConfig{}) {
				found.each = append(found.each, *login)
			}
		}
		if len(found.each) == 0 {
			found = anonymous(lack)
		}
		return cache.Entry[logins]{Value: found, TTL: loginTTL, RefreshAfter: loginTTL / 4}, nil
	})
}

// keychains returns the client's own identities that a call may use.
func (c *Client) keychains(spec *CredentialSpec) (keychains []authn.Keychain) {
	if spec.AllowInsecure {
		return nil
	}
	if c.opts.Keychain != nil {
		keychains = append(keychains, c.opts.Keychain)
	}
	providers := spec.Providers
	if len(providers) == 0 {
		providers = c.opts.Providers
	}
	for _, provider := range providers {
		if keychain, ok := c.opts.Cloud[provider]; ok {
			keychains = append(keychains, keychain)
		}
	}
	return keychains
}

func fromKeychain(ctx context.Context, keychain authn.Keychain, image Image) (*authn.AuthConfig, error) {
	host, err := name.NewRegistry(image.Registry)
	if err != nil {
		return nil, err
	}
	authenticator, err := authn.Resolve(ctx, keychain, host.Repo(image.Repository()))
	if err != nil {
		return nil, err
	}
	return authn.Authorization(ctx, authenticator)
}

// matchDockerConfig returns the entries that apply to an image, the most specific first.
func matchDockerConfig(config []byte, image Image) (matching []authn.AuthConfig, err error) {
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(config, &entries); err != nil {
		return nil, err
	}
	if auths, ok := entries["auths"]; ok {
		entries = nil
		if err := json.Unmarshal(auths, &entries); err != nil {
			return nil, err
		}
	}
	for _, pattern := range slices.Backward(slices.Sorted(maps.Keys(entries))) {
		if !appliesTo(pattern, image) {
			continue
		}
		var login authn.AuthConfig
		if invalid := json.Unmarshal(entries[pattern], &login); invalid != nil {
			err = invalid
		} else if login != (authn.AuthConfig{}) {
			matching = append(matching, login)
		}
	}
	return matching, err
}

// appliesTo follows the kubelet: hosts match label by label with wildcards, ports
// are equal, and the entry's path is a prefix of the repository.
func appliesTo(pattern string, image Image) bool {
	pattern = strings.TrimPrefix(strings.TrimPrefix(pattern, "https://"), "http://")
	host, prefix, _ := strings.Cut(pattern, "/")
	if version, rest, _ := strings.Cut(prefix, "/"); version == "v1" || version == "v2" {
		prefix = rest
	}
	host = canonicalHost(strings.ToLower(host))
	// With dots and colons as separators, a wildcard stays within one label and never covers a port.
	asPath := strings.NewReplacer(".", "/", ":", "/:").Replace
	wild, _ := path.Match(asPath(host), asPath(image.Registry))
	samePort := strings.Contains(host, ":") == strings.Contains(image.Registry, ":")
	return (host == image.Registry || wild && samePort) && strings.HasPrefix(image.Repository(), strings.TrimSuffix(prefix, "/"))
}
