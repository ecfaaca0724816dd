package cloud

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

func TestG29_EachIdentityAnswersOnlyForItsCloud(t *testing.T) {
	for host, owner := range map[string]string{
		"123456789012.dkr.ecr.eu-west-1.amazonaws.com": "amazon", "123456789012.dkr.ecr-fips.us-east-1.amazonaws.com": "amazon",
		"team.azurecr.io": "azure", "gcr.io": "google", "eu.gcr.io": "google", "europe-docker.pkg.dev": "google", "ghcr.io": "github",
		"123456789012.dkr.ecr.eu-west-1.amazonaws.com.evil.test": "", "bucket.s3.amazonaws.com": "", "team.azurecr.io.evil.test": "",
		"evilazurecr.io": "", "evilgcr.io": "", "gcr.io.evil.test": "", "evilpkg.dev": "", "ghcr.io.evil.test": "", "gcr.io:8443": "",
	} {
		for provider, each := range Keychains() {
			if answers := each.(*keychain).hosts().MatchString(host); answers != (provider == owner) {
				t.Errorf("%s for %s: %v", provider, host, answers)
			}
		}
	}
}

func TestAmazonLogin(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"authorizationData":[{"authorizationToken":"QVdTOnNlY3JldA=="}]}`)
	}))
	defer service.Close()
	for variable, value := range map[string]string{
		"AWS_ENDPOINT_URL": service.URL, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": t.TempDir() + "/none", "AWS_SHARED_CREDENTIALS_FILE": t.TempDir() + "/none", "AWS_PROFILE": "",
	} {
		t.Setenv(variable, value)
	}
	host, _ := name.NewRegistry("123456789012.dkr.ecr.eu-west-1.amazonaws.com")
	authenticator, err := Keychains()["amazon"].Resolve(host)
	if err != nil {
		t.Fatal(err)
	}
	if login, _ := authn.Authorization(t.Context(), authenticator); login.Username != "AWS" || login.Password != "secret" {
		t.Errorf("got %+v", login)
	}
}

func TestExchangeAtACR(t *testing.T) {
	service := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprintf(w, `{"refresh_token":"%s for %s"}`, req.URL.Path, req.PostFormValue("access_token"))
	}))
	defer service.Close()
	login := exchangeAtACR(t.Context(), service.Client().Transport, service.Listener.Addr().String(), "entra")
	if login.Password != "/oauth2/exchange for entra" {
		t.Errorf("got %+v", login)
	}
}

func TestALoginIsNotKeptPastItsExpiry(t *testing.T) {
	host, _ := name.NewRegistry("registry.test")
	for left, want := range map[time.Duration]int32{time.Hour: 1, time.Minute: 2} {
		var signIns atomic.Int32
		k := newKeychain(`registry\.test`, func(context.Context, []string) login {
			signIns.Add(1)
			return login{AuthConfig: authn.AuthConfig{Password: "token"}, expires: time.Now().Add(left)}
		})
		_, _ = k.Resolve(host)
		if _, err := k.Resolve(host); err != nil || signIns.Load() != want {
			t.Errorf("with %v left: signed in %d times, %v", left, signIns.Load(), err)
		}
	}
}

func TestAnAbsentIdentityIsNotWaitedForAgain(t *testing.T) {
	host, _ := name.NewRegistry("registry.test")
	var signIns atomic.Int32
	k := newKeychain(`registry\.test`, func(context.Context, []string) login {
		signIns.Add(1)
		return login{err: errNoToken}
	})
	_, _ = k.Resolve(host)
	if _, err := k.Resolve(host); err == nil || signIns.Load() != 1 {
		t.Errorf("signed in %d times, %v", signIns.Load(), err)
	}
}
