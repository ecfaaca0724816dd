package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify"
)

const (
	// keyInSecret is the name that cosign generate-key-pair gives the public key.
	keyInSecret = "cosign.pub"
	// cachedTrusts is how many values of one entry's variables stay compiled.
	cachedTrusts = 256
)

// trust is the attestors of a verifyImages entry or of one attestation, as they
// are written: variables may stand anywhere in it.
type trust struct {
	Attestors     []api.AttestorSet `json:"attestors,omitempty"`
	Annotations   map[string]string `json:"annotations,omitempty"`
	Repository    string            `json:"repository,omitempty"`
	PredicateType string            `json:"type,omitempty"`
}

// demand is a compiled trust: every set must vouch for a signature, or for an attestation of one type.
type demand struct {
	sets          []*attestorSet
	predicateType string
}

type attestorSet struct {
	// count is the number of distinct signers needed, or zero if every entry must vouch.
	count   int
	entries []*attestor
}

// attestor is a nested set, or authorities: one for each key it lists.
type attestor struct {
	nested      *attestorSet
	authorities []*verify.Authority
	repository  string

	// With a secret, the authorities are made from spec and its current content.
	secret *api.ObjectReference
	spec   verify.AuthoritySpec
	latest atomic.Pointer[secretKeys]
}

type secretKeys struct {
	content     [2]string
	authorities []*verify.Authority
}

func (c *compiler) demand(written trust, path *field.Path) late[*demand] {
	p, source := c.policy, c.tree(written, path)
	compile := func(node any) (*demand, error) {
		t, err := into[trust](node)
		if err = cmp.Or(err, keptEveryConstraint(source, node)); err != nil {
			return nil, err
		}
		d := &demand{predicateType: t.PredicateType}
		for i, set := range t.Attestors {
			compiled, err := t.compileSet(p, set)
			if err != nil {
				return nil, fmt.Errorf("attestors[%d].%w", i, err)
			}
			d.sets = append(d.sets, compiled)
		}
		return d, nil
	}
	recent := sync.OnceValue(func() *lru.Cache[string, *demand] {
		cache, _ := lru.New[string, *demand](cachedTrusts)
		return cache
	})
	return lateTree(c, source, trustSyntax, path, func(node any) (d *demand, err error) {
		key := tree.Text(node)
		if d, found := recent().Get(key); found {
			return d, nil
		}
		if d, err = compile(node); err == nil {
			recent().Add(key, d)
		}
		return d, err
	})
}

// keptEveryConstraint refuses a variable that came out empty, since an empty subject or type would demand nothing.
func keptEveryConstraint(written, substituted any) (err error) {
	tree.MapStrings(written, func(path []string, s string) string {
		if value := tree.Walk(substituted, path); strings.Contains(s, "{{") && (value == nil || value == "") {
			err = fmt.Errorf("%s: %s is empty", path[len(path)-1], s)
		}
		return s
	})
	return err
}

func (t trust) compileSet(p *Policy, written api.AttestorSet) (*attestorSet, error) {
	set := &attestorSet{count: ptr.Deref(written.Count, 0)}
	signers := 0
	for i, entry := range written.Entries {
		compiled, err := t.compileAttestor(p, entry)
		if err != nil {
			return nil, fmt.Errorf("entries[%d].%w", i, err)
		}
		set.entries, signers = append(set.entries, compiled), signers+max(1, len(compiled.authorities))
	}
	switch {
	case signers == 0:
		return nil, errors.New("entries: a set with no entry would trust anyone")
	case set.count < 0 || set.count > signers:
		return nil, fmt.Errorf("count: %d is not between 1 and the %d entries", set.count, signers)
	}
	return set, nil
}

func (t trust) compileAttestor(p *Policy, w api.Attestor) (_ *attestor, err error) {
	// t is a copy, and so are its annotations once an entry adds to them.
	if t.Repository = cmp.Or(w.Repository, t.Repository); len(w.Annotations) > 0 {
		t.Annotations = labels.Merge(t.Annotations, w.Annotations)
	}
	a := &attestor{repository: t.Repository, spec: verify.AuthoritySpec{Annotations: t.Annotations, SignatureAlgorithm: w.SignatureAlgorithm}}
	var kinds []string
	if w.Attestor != nil {
		kinds = append(kinds, "attestor")
		var set api.AttestorSet
		if err = json.Unmarshal(w.Attestor.Raw, &set, json.RejectUnknownMembers(true)); err == nil {
			a.nested, err = t.compileSet(p, set)
		}
	}
	if k := w.Keys; k != nil {
		kinds, err = append(kinds, "keys"), a.setKeys(p, k)
	}
	if c := w.Certificates; c != nil {
		a.spec.Certificate, a.spec.CertificateChain = c.Cert, c.CertChain
		kinds, err = append(kinds, "certificates"), a.setAuthority(c.Logs)
	}
	if k := w.Keyless; k != nil {
		a.spec.Keyless = &verify.Keyless{
			Subject: k.Subject, SubjectRegExp: unquoteRegexp(k.SubjectRegExp), Issuer: k.Issuer, IssuerRegExp: unquoteRegexp(k.IssuerRegExp),
			Extensions: k.AdditionalExtensions, Roots: k.Roots,
		}
		kinds, err = append(kinds, "keyless"), a.setAuthority(k.Logs)
	}
	if len(kinds) != 1 {
		return nil, errors.New("keys: an entry needs exactly one of keys, certificates, keyless and attestor")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kinds[0], err)
	}
	return a, nil
}

func (a *attestor) setLogs(logs api.Logs) {
	rekor, ct := ptr.Deref(logs.Rekor, api.Rekor{}), ptr.Deref(logs.CTLog, api.CTLog{})
	a.spec.IgnoreTlog, a.spec.RekorURL, a.spec.RekorKey = rekor.IgnoreTlog, rekor.URL, rekor.PubKey
	a.spec.IgnoreSCT, a.spec.CTLogKey, a.spec.TSAChain = ct.IgnoreSCT, ct.PubKey, ct.TSACertChain
}

func (a *attestor) setAuthority(logs api.Logs) error {
	a.setLogs(logs)
	authority, err := verify.NewAuthority(a.spec)
	a.authorities = []*verify.Authority{authority}
	return err
}

func (a *attestor) setKeys(p *Policy, k *api.KeyAttestor) (err error) {
	// Both places default to sha256, so whichever says something else was written.
	if k.SignatureAlgorithm != "" && k.SignatureAlgorithm != "sha256" {
		a.spec.SignatureAlgorithm = k.SignatureAlgorithm
	}
	a.setLogs(k.Logs)
	text := strings.TrimSpace(k.PublicKeys)
	if sources := len(slices.DeleteFunc([]bool{text != "", k.KMS != "", k.Secret != nil}, func(set bool) bool { return !set })); sources != 1 {
		return errors.New("needs exactly one of publicKeys, secret and kms")
	}
	a.secret, text = k.Secret, cmp.Or(text, k.KMS)
	if name, inSecret := strings.CutPrefix(text, "k8s://"); inSecret {
		a.secret = &api.ObjectReference{}
		a.secret.Namespace, a.secret.Name = splitKind(name)
	}
	switch {
	case a.secret != nil:
		if a.secret.Namespace = cmp.Or(a.secret.Namespace, p.Namespace); a.secret.Name == "" || a.secret.Namespace == "" {
			return errors.New("a Secret needs a namespace and a name")
		}
		return p.confine(a.secret.Namespace)
	case k.KMS != "" || strings.Contains(text, "://") && !strings.Contains(text, "-----BEGIN"):
		if p.Namespace != "" {
			return errors.New("a Policy cannot use the gate's identity at a key service: give the public key, or use a ClusterPolicy")
		}
		a.spec.KMS = text
		return a.setAuthority(k.Logs)
	}
	a.authorities, err = keyAuthorities(a.spec, text)
	return err
}

// keyAuthorities gives each key of a PEM text the entry's other constraints.
func keyAuthorities(spec verify.AuthoritySpec, text string) ([]*verify.Authority, error) {
	keys, err := verify.SplitKeys(text)
	authorities := make([]*verify.Authority, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		spec.Key = keys[i]
		authorities[i], err = verify.NewAuthority(spec)
	}
	return authorities, err
}

// current returns the attestor's authorities. A Secret is read on every request, so a new key counts at once.
func (a *attestor) current(s *scope) ([]*verify.Authority, error) {
	if a.secret == nil {
		return a.authorities, nil
	}
	secret, err := s.mustRead(s.rule.Policy, "v1", "Secret", a.secret.Namespace, a.secret.Name)
	if err != nil {
		return nil, err
	}
	content := [2]string{tree.String(secret, "data", keyInSecret), tree.String(secret, "stringData", keyInSecret)}
	if latest := a.latest.Load(); latest != nil && latest.content == content {
		return latest.authorities, nil
	}
	authorities, err := keyAuthorities(a.spec, secretValue(secret, keyInSecret))
	if err != nil {
		return nil, fmt.Errorf("%s in Secret %s/%s: %w", keyInSecret, a.secret.Namespace, a.secret.Name, err)
	}
	a.latest.Store(&secretKeys{content, authorities})
	return authorities, nil
}
