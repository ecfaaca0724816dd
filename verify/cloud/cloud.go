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
	// loginTTL is well within the shortest life of these tokens, Google's hour.
	loginTTL = 20 * time.Minute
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

// signIn is given the host and the groups of its pattern.
type signIn func(ctx context.Context, host []string) (authn.AuthConfig, error)

type keychain struct {
	hosts  func() *regexp.Regexp
	signIn signIn
	logins *cache.Cache[string, authn.AuthConfig]
}

func newKeychain(hosts string, signIn signIn) *keychain {
	return &keychain{
		hosts:  sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + hosts + `)$`) }),
		signIn: signIn,
		logins: cache.New[string, authn.AuthConfig](cache.Options{LoadTimeout: signInTimeout}),
	}
}

func (k *keychain) Resolve(resource authn.Resource) (authn.Authenticator, error) {
	host := k.hosts().FindStringSubmatch(resource.RegistryStr())
	if host == nil {
		return authn.Anonymous, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), signInTimeout)
	defer cancel()
	login, err := k.logins.Get(ctx, host[0], func(ctx context.Context) (cache.Entry[authn.AuthConfig], error) {
		login, err := k.signIn(ctx, host)
		return cache.Entry[authn.AuthConfig]{Value: login, TTL: loginTTL, RefreshAfter: loginTTL / 2}, err
	})
	return authn.FromConfig(login), err
}

func amazonLogin(ctx context.Context, host []string) (login authn.AuthConfig, err error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(host[2]))
	if err != nil {
		return login, err
	}
	client := ecr.NewFromConfig(settings, func(o *ecr.Options) {
		if host[1] != "" {
			o.EndpointOptions.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
		}
	})
	reply, err := client.GetAuthorizationToken(ctx, &ecr.GetAuthorizationTokenInput{})
	if err != nil || len(reply.AuthorizationData) == 0 {
		return login, cmp.Or(err, errNoToken)
	}
	// The token is what a Docker config calls auth.
	entry, _ := json.Marshal(map[string]*string{"auth": reply.AuthorizationData[0].AuthorizationToken})
	err = json.Unmarshal(entry, &login)
	return login, err
}

var errNoToken = errors.New("the cloud gave no registry token")

func googleLogin(ctx context.Context, _ []string) (login authn.AuthConfig, err error) {
	source, err := google.DefaultTokenSource(ctx, "https://www.googleapis.com/auth/cloud-platform")
	if err != nil {
		return login, err
	}
	token, err := source.Token()
	if err != nil {
		return login, err
	}
	return authn.AuthConfig{Username: "oauth2accesstoken", Password: token.AccessToken}, nil
}

func azureLogin(ctx context.Context, host []string) (login authn.AuthConfig, err error) {
	identity, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return login, err
	}
	token, err := identity.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{"https://containerregistry.azure.net/.default"}})
	if err != nil {
		return login, err
	}
	return exchangeAtACR(ctx, http.DefaultTransport, host[0], token.Token)
}

// exchangeAtACR trades an Entra ID token for the registry's own. It follows no redirect.
func exchangeAtACR(ctx context.Context, transport http.RoundTripper, host, token string) (login authn.AuthConfig, err error) {
	form := url.Values{"grant_type": {"access_token"}, "service": {host}, "access_token": {token}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+host+"/oauth2/exchange", strings.NewReader(form.Encode()))
	if err != nil {
		return login, err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return login, err
	}
	defer resp.Body.Close()
	var reply struct {
		RefreshToken string `json:"refresh_token"`
	}
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&reply) != nil || reply.RefreshToken == "" {
		return login, errNoToken
	}
	return authn.AuthConfig{Username: "00000000-0000-0000-0000-000000000000", Password: reply.RefreshToken}, nil
}

func githubLogin(context.Context, []string) (login authn.AuthConfig, err error) {
	if token := os.Getenv("GITHUB_TOKEN"); token != "" {
		login = authn.AuthConfig{Username: cmp.Or(os.Getenv("GITHUB_ACTOR"), "unset"), Password: token}
	}
	return login, nil
}
