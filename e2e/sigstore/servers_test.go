//go:build e2e && sigstore

package sigstore

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/attestgate/attestgate/e2e/harness"
)

const (
	fulcioURL = "http://127.0.0.1:5555"
	rekor1URL = "http://127.0.0.1:3000"
	rekor2URL = "http://127.0.0.1:3002"
	tsaURL    = "http://127.0.0.1:3004/api/v1/timestamp"
	vaultURL  = "http://127.0.0.1:8200"
	olareg    = "127.0.0.1:5000"
	since     = "start-time=2020-01-01T00:00:00Z"
)

// stack is real Sigstore servers on loopback, with their keys in one folder.
type stack struct {
	t       *testing.T
	dir     string
	issuers string
	oidc    jose.Signer
}

func (s *stack) path(name string) string { return filepath.Join(s.dir, name) }

func (s *stack) write(name string, content []byte) {
	harness.Must(s.t, os.WriteFile(s.path(name), content, 0o600))
}

func sigstoreTools() string {
	return filepath.Join(cmp.Or(os.Getenv("ATTESTGATE_TOOLS"), harness.Path(".tools")), "sigstore")
}

// program finds what make sigstore-tools installed, or else looks on the PATH.
func program(t *testing.T, name string) string {
	if name == "cosign2" || name == "cosign3" {
		return harness.Tool(t, name)
	}
	built, _ := exec.LookPath(filepath.Join(sigstoreTools(), "bin", name))
	path, err := exec.LookPath(cmp.Or(built, name))
	if err != nil {
		t.Fatalf("%v: run make sigstore-tools", err)
	}
	return path
}

// command makes a command of a line whose arguments hold no spaces.
func (s *stack) command(line string) *exec.Cmd {
	words := strings.Fields(line)
	words[0] = program(s.t, words[0])
	// PostgreSQL will not run as root, so it is shown another user.
	if name := filepath.Base(words[0]); (name == "initdb" || name == "postgres") && os.Geteuid() == 0 {
		words = append([]string{"unshare", "--map-user=65534", "--map-group=65534"}, words...)
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "HOME="+s.dir, "COSIGN_PASSWORD=")
	return cmd
}

func (s *stack) run(line string, env ...string) string {
	s.t.Helper()
	cmd := s.command(line)
	cmd.Env = append(cmd.Env, env...)
	out, err := harness.Run(cmd)
	harness.Must(s.t, err)
	return out
}

func (s *stack) serve(port int, line string) {
	s.t.Helper()
	process := harness.Start(s.t, s.command(line))
	harness.Eventually(s.t, func() error {
		if process.Exited() {
			s.t.Fatalf("%s exited", line)
		}
		connection, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		if err == nil {
			connection.Close()
		}
		return err
	})
}

func newStack(t *testing.T) *stack { return &stack{t: t, dir: t.TempDir()} }

func (s *stack) startSigstore() roots {
	s.writeKeys()
	s.startIssuers()
	s.serve(6962, "tesseract --http_endpoint=127.0.0.1:6962 --origin=ct.test --storage_dir=ct --private_key=ct.key --roots_pem_file=fulcio-root.pem --enable_publication_awaiter=false")
	s.serve(5555, "fulcio serve --host=127.0.0.1 --grpc-host=127.0.0.1 --port=5555 --metrics-port=2113 --config-path=fulcio.yaml --ca=fileca --fileca-cert=fulcio-chain.pem "+
		"--fileca-key=fulcio.key --fileca-key-passwd=none --ct-log-url=http://127.0.0.1:6962 --ct-log-origin=ct.test")
	s.serve(3004, "timestamp-server serve --host=127.0.0.1 --port=3004 --timestamp-signer=file --file-signer-key-path=tsa.key --certificate-chain-path=tsa-chain.pem --disable-ntp-monitoring")
	s.serve(3002, "rekor2 serve --hostname=127.0.0.1 --http-port=3002 --http-metrics-port=2114 --storage-dir=rekor2 --signer-filepath=rekor2.key --checkpoint-interval=200ms")

	s.run("initdb --no-sync --auth=trust --username=postgres postgres")
	s.serve(5432, "postgres -D postgres -F -h 127.0.0.1 --unix_socket_directories=")
	harness.Eventually(s.t, s.commandError("pg_isready -h 127.0.0.1 -U postgres"))
	s.write("schema.sql", []byte(harness.ReadFile(s.t, filepath.Join(sigstoreTools(), "trillian.sql"))))
	s.run("psql -h 127.0.0.1 -U postgres -f schema.sql")
	const database = " --storage_system=postgresql --quota_system=noop --http_endpoint= --postgresql_uri=postgresql://postgres@127.0.0.1/postgres"
	s.serve(8090, "trillian-server --rpc_endpoint=127.0.0.1:8090"+database)
	s.serve(8092, "trillian-signer --rpc_endpoint=127.0.0.1:8092 --force_master"+database)
	s.serve(3000, "rekor1 serve --rekor_server.signer=rekor1.key --rekor_server.hostname=127.0.0.1 --enable_retrieve_api=false --enabled_api_endpoints=createLogEntry,getLogEntryByUUID,searchLogQuery")

	s.run(fmt.Sprintf("cosign3 trusted-root create --fulcio url=%s,certificate-chain=fulcio-chain.pem --ctfe url=http://127.0.0.1:6962,public-key=ct.pub,%[5]s "+
		"--tsa url=%[2]s,certificate-chain=tsa-chain.pem --rekor url=%s,public-key=rekor1.pub,%[5]s --rekor url=%[4]s,public-key=rekor2.pub,%[5]s,origin=127.0.0.1 --out root.json",
		fulcioURL, tsaURL, rekor1URL, rekor2URL, since))
	return roots{s.path("root.json"), []string{
		"SIGSTORE_ROOT_FILE=" + s.path("fulcio-chain.pem"), "SIGSTORE_REKOR_PUBLIC_KEY=" + s.path("rekor1.pub"),
		"SIGSTORE_CT_LOG_PUBLIC_KEY_FILE=" + s.path("ct.pub"), "SIGSTORE_TSA_CERTIFICATE_FILE=" + s.path("tsa-chain.pem"),
	}}
}

func (s *stack) commandError(line string) func() error {
	return func() error { return s.command(line).Run() }
}

// newKey writes NAME.key and NAME.pub.
func (s *stack) newKey(name string) crypto.Signer {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	s.write(name+".key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(key))}))
	s.write(name+".pub", must(cryptoutils.MarshalPublicKeyToPEM(key.Public())))
	return key
}

// newChain writes NAME-root.pem, and NAME-chain.pem with a certificate for NAME.key under that root.
func (s *stack) newChain(name string, below x509.Certificate) {
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: name + " root"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	rootKey := s.newKey(name + "-root")
	root = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, root, root, rootKey.Public(), rootKey))))
	below.Subject, below.NotBefore, below.NotAfter, below.BasicConstraintsValid = pkix.Name{CommonName: name}, root.NotBefore, root.NotAfter, true
	cert := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &below, root, s.newKey(name).Public(), rootKey))))
	s.write(name+".pem", must(cryptoutils.MarshalCertificateToPEM(cert)))
	s.write(name+"-root.pem", must(cryptoutils.MarshalCertificateToPEM(root)))
	s.write(name+"-chain.pem", must(cryptoutils.MarshalCertificatesToPEM([]*x509.Certificate{cert, root})))
}

func (s *stack) writeKeys() {
	s.newChain("fulcio", x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning}})
	s.newChain("tsa", x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature, ExtraExtensions: []pkix.Extension{{
		Id: asn1.ObjectIdentifier{2, 5, 29, 37}, Critical: true, Value: must(asn1.Marshal([]asn1.ObjectIdentifier{{1, 3, 6, 1, 5, 5, 7, 3, 8}})),
	}}})
	s.newKey("ct")
	s.newKey("rekor1")
	public, private, _ := ed25519.GenerateKey(nil)
	s.write("rekor2.key", must(cryptoutils.MarshalPrivateKeyToPEM(private)))
	s.write("rekor2.pub", must(cryptoutils.MarshalPublicKeyToPEM(public)))
}

// startIssuers serves two OIDC issuers, /email and /ci, and tells Fulcio of them.
func (s *stack) startIssuers() {
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	s.oidc = must(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		issuer := "http://" + req.Host + strings.TrimSuffix(req.URL.Path, "/.well-known/openid-configuration")
		fmt.Fprint(w, asJSON(object{"issuer": issuer, "jwks_uri": issuer, "keys": []jose.JSONWebKey{{Key: key.Public()}}}))
	}))
	s.t.Cleanup(server.Close)
	s.issuers = server.URL
	issuers := object{}
	for path, kind := range map[string]string{"/email": "email", "/ci": "github-workflow"} {
		issuers[s.issuers+path] = object{"issuer-url": s.issuers + path, "client-id": "sigstore", "type": kind}
	}
	s.write("fulcio.yaml", []byte("---\n"+asJSON(object{"oidc-issuers": issuers})))
}

// token writes an identity token for alice or for the release workflow, and returns its file.
func (s *stack) token(ci bool) string {
	claims := object{"iss": s.issuers + "/email", "aud": "sigstore", "sub": alice, "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix(), "email": alice, "email_verified": true}
	if ref := strings.TrimPrefix(workflow, "https://github.com/"); ci {
		delete(claims, "email")
		maps.Copy(claims, object{
			"iss": s.issuers + "/ci", "sub": "repo:example/app:ref:refs/heads/main", "job_workflow_ref": ref, "workflow_ref": ref,
			"repository": "example/app", "repository_owner": "example", "ref": "refs/heads/main", "event_name": "push", "workflow": "release",
			"sha": "1", "job_workflow_sha": "1", "workflow_sha": "1", "repository_id": "1", "repository_owner_id": "1", "run_id": "1", "run_attempt": "1",
			"runner_environment": "github-hosted", "repository_visibility": "public",
		})
	}
	s.write("token", []byte(must(must(s.oidc.Sign([]byte(asJSON(claims)))).CompactSerialize())))
	return "token"
}
