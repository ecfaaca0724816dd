package verifytest

import (
	"crypto"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/theupdateframework/go-tuf/v2/metadata"
)

// TUFRepository is an HTTP handler that serves a trust root through TUF.
type TUFRepository struct {
	signer signature.Signer
	root   []byte

	mu      sync.Mutex
	version int64
	files   map[string][]byte
}

// NewTUFRepository returns a repository whose one target is the given trusted_root.json.
func NewTUFRepository(trustedRoot []byte) *TUFRepository {
	key := newKey()
	r := &TUFRepository{signer: must(signature.LoadSigner(key, crypto.SHA256)), files: map[string][]byte{}}
	root := metadata.Root(farOff)
	for _, role := range metadata.TOP_LEVEL_ROLE_NAMES {
		must(0, root.Signed.AddKey(must(metadata.KeyFromPublicKey(key.Public())), role))
	}
	r.root = signed(root, r.signer)
	r.files["/1.root.json"] = r.root
	r.Publish(trustedRoot)
	return r
}

// Root returns the root.json that a client starts from.
func (r *TUFRepository) Root() []byte { return r.root }

// Publish replaces the trust root.
func (r *TUFRepository) Publish(trustedRoot []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.version++
	expires := time.Now().Add(24 * time.Hour)
	targets, snapshot, timestamp := metadata.Targets(expires), metadata.Snapshot(expires), metadata.Timestamp(expires)
	targets.Signed.Targets["trusted_root.json"] = must(metadata.TargetFile().FromBytes("trusted_root.json", trustedRoot))
	targets.Signed.Version, snapshot.Signed.Version, timestamp.Signed.Version = r.version, r.version, r.version
	snapshot.Signed.Meta["targets.json"], timestamp.Signed.Meta["snapshot.json"] = metadata.MetaFile(r.version), metadata.MetaFile(r.version)
	r.files[fmt.Sprintf("/targets/%x.trusted_root.json", sum(trustedRoot))] = trustedRoot
	r.files[fmt.Sprintf("/%d.targets.json", r.version)] = signed(targets, r.signer)
	r.files[fmt.Sprintf("/%d.snapshot.json", r.version)] = signed(snapshot, r.signer)
	r.files["/timestamp.json"] = signed(timestamp, r.signer)
}

func (r *TUFRepository) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if file, ok := r.files[req.URL.Path]; ok {
		_, _ = w.Write(file)
	} else {
		http.NotFound(w, req)
	}
}

func signed[T metadata.Roles](role *metadata.Metadata[T], signer signature.Signer) []byte {
	must(role.Sign(signer))
	return must(role.ToBytes(false))
}
