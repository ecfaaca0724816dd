// Package cloud links the cloud SDKs, so that a program that needs none stays small.
//
// Importing it lets authorities name keys in AWS, Azure, Google Cloud and Vault.
// [Keychains] signs in to those clouds' registries as the process's own identity.
package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	"github.com/google/go-containerregistry/pkg/authn"
	_ "github.com/sigstore/sigstore/pkg/signature/kms/aws" // each registers its URI scheme
	_ "github.com/sigstore/sigstore/pkg/signature/kms/azure"
	_ "github.com/sigstore/sigstore/pkg/signature/kms/gcp"
	_ "github.com/sigstore/sigstore/pkg/signature/kms/hashivault"
	"golang.org/x/oauth2/google"

	"github.com/attestgate/attestgate/cache"
)

const (
	// signInTimeout keeps the search for an identity that is not there, as outside
	// that cloud, from using up the time of a request for a public image.
	signInTimeout = 4 * time.Second
	// loginTTL is well within the life of ECR's and ACR's tokens, 12 and 3 hours.
	loginTTL = 20 * time.Minute
	// margin is how long a login must stay good once given out, since the registry client keeps it a minute.
	margin = 90 * time.Second
	// retryAbsent is how soon an identity that was not found is looked for again, in the background.
	retryAbsent = 10 * time.Second
)

// Keychains returns the identities by provider name, for registry.Options.Cloud. Each
// answers only for its own cloud's registries, and does nothing until one is read.
func Keychains() map[string]authn.Keychain {
	return map[string]authn.Keychain{
		"amazon": newKeychain(`\d{12}\.dkr[.-]ecr(-fips)?\.([a-z0-9-]+)\.(amazonaws\.com|amazonaws\.com\.cn|on\.aws)`, amazonLogin),
		"azure":  newKeychain(`[a-z0-9.-]+\.azurecr\.(io|cn|us)`, azureLogin),
		"google": newKeychain(`([a-z0-9-]+\.)?gcr\.io|[a-z0-9-]+\.pkg\.dev`, googleLogin),
		"github": newKeychain(`ghcr\.io`, githubLogin),
	}
}

// login is the outcome of signing in.
type login struct {
	authn.AuthConfig
	expires time.Time // zero if it outlasts loginTTL
	err     error
}

// signIn is given the host and the groups of its pattern.
type signIn func(ctx context.Context, host []string) login

type keychain struct {
	hosts  func() *regexp.Regexp
	signIn signIn
	logins *cache.Cache[string, login]
	// exists is set once the identity has worked. From then on, a failure is an outage.
	exists atomic.Bool
}

func newKeychain(hosts string, signIn signIn) *keychain {
	return &keychain{
		hosts:  sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + hosts + `)$`) }),
		signIn: signIn,
		logins: cache.New[string, login](cache.Options{LoadTimeout: signInTimeout}),
	}
}

func (k *keychain) Resolve(resource authn.Resource) (authn.Authenticator, error) {
	host := k.hosts().FindStringSubmatch(resource.RegistryStr())
	if host == nil {
		return authn.Anonymous, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), signInTimeout)
	defer cancel()
	found, err := k.logins.Get(ctx, host[0], func(ctx context.Context) (cache.Entry[login], error) {
		found, ttl := k.signIn(ctx, host), loginTTL
		if found.err != nil && !k.exists.Load() {
			return cache.Entry[login]{Value: found, TTL: ttl, RefreshAfter: retryAbsent}, nil
		}
		k.exists.Store(true)
		if !found.expires.IsZero() {
			ttl = min(ttl, time.Until(found.expires)-margin)
		}
		return cache.Entry[login]{Value: found, TTL: ttl, RefreshAfter: ttl / 2}, found.err
	})
	return authn.FromConfig(found.AuthConfig), cmp.Or(err, found.err)
}

func amazonLogin(ctx context.Context, host []string) login {
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(host[2]))
	if err != nil {
		return login{err: err}
	}
	client := ecr.NewFromConfig(settings, func(o *ecr.Options) {
		if host[1] != "" {
			o.EndpointOptions.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
		}
	})
	reply, err := client.GetAuthorizationToken(ctx, &ecr.GetAuthorizationTokenInput{})
	if err != nil || len(reply.AuthorizationData) == 0 {
		return login{err: cmp.Or(err, errNoToken)}
	}
	// The token is what a Docker config calls auth.
	entry, _ := json.Marshal(map[string]*string{"auth": reply.AuthorizationData[0].AuthorizationToken})
	var found login
	found.err = json.Unmarshal(entry, &found.AuthConfig)
	return found
}

var errNoToken = errors.New("the cloud gave no registry token")

func googleLogin(ctx context.Context, _ []string) login {
	source, err := google.DefaultTokenSource(ctx, "https://www.googleapis.com/auth/cloud-platform")
	if err != nil {
		return login{err: err}
	}
	token, err := source.Token()
	if err != nil {
		return login{err: err}
	}
	// The metadata server gives out one token until minutes before it expires.
	return login{AuthConfig: authn.AuthConfig{Username: "oauth2accesstoken", Password: token.AccessToken}, expires: token.Expiry}
}

func azureLogin(ctx context.Context, host []string) login {
	identity, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return login{err: err}
	}
	token, err := identity.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{"https://containerregistry.azure.net/.default"}})
	if err != nil {
		return login{err: err}
	}
	return exchangeAtACR(ctx, http.DefaultTransport, host[0], token.Token)
}

// exchangeAtACR trades an Entra ID token for the registry's own. It follows no redirect.
func exchangeAtACR(ctx context.Context, transport http.RoundTripper, host, token string) login {
	form := url.Values{"grant_type": {"access_token"}, "service": {host}, "access_token": {token}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+host+"/oauth2/exchange", strings.NewReader(form.Encode()))
	if err != nil {
		return login{err: err}
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return login{err: err}
	}
	defer resp.Body.Close()
	var reply struct {
		RefreshToken string `json:"refresh_token"`
	}
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&reply) != nil || reply.RefreshToken == "" {
		return login{err: errNoToken}
	}
	return login{AuthConfig: authn.AuthConfig{Username: "00000000-0000-0000-0000-000000000000", Password: reply.RefreshToken}}
}

func githubLogin(context.Context, []string) (found login) {
	if token := os.Getenv("GITHUB_TOKEN"); token != "" {
		found.AuthConfig = authn.AuthConfig{Username: cmp.Or(os.Getenv("GITHUB_ACTOR"), "unset"), Password: token}
	}
	return found
}
