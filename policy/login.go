package policy

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify/registry"
)

// maxPullSecrets bounds the look-ups that one object's author can cause.
const maxPullSecrets = 32

var errNoRegistry = errors.New("registry access is off")

// login is a rule's imageRegistryCredentials.
type login struct {
	policy  *Policy
	spec    registry.CredentialSpec
	secrets []api.ObjectReference
}

func (c *compiler) login(written *api.ImageRegistryCredentials, path *field.Path) *login {
	l := &login{policy: c.policy}
	if written == nil {
		return l
	}
	l.spec = registry.CredentialSpec{Providers: written.Providers, AllowInsecure: written.AllowInsecureRegistry}
	_, err := registry.NewCredentials(l.spec)
	c.check(path.Child("providers"), err)
	for i, secret := range written.Secrets {
		namespace, name := splitKind(secret)
		c.ownNamespace(namespace, path.Child("secrets").Index(i))
		l.secrets = append(l.secrets, api.ObjectReference{Namespace: cmp.Or(namespace, c.policy.Namespace), Name: name})
	}
	return l
}

// credentials gathers the rule's pull secrets, then the Pod's and its service
// account's, then the gate's. A public image needs none of them, so one that cannot be read is
// only returned as unread, to explain a registry's refusal.
func (l *login) credentials(ev *evaluation) (_ registry.Credentials, unread error) {
	spec := l.spec
	read := func(kind, namespace, name string) Object {
		object, err := ev.read(l.policy, "v1", kind, namespace, name)
		unread = cmp.Or(unread, err)
		return object
	}
	add := func(namespace, name string) {
		secret := read("Secret", namespace, name)
		for _, key := range []string{corev1.DockerConfigJsonKey, corev1.DockerConfigKey} {
			if config := secretValue(secret, key); config != "" {
				spec.DockerConfigs = append(spec.DockerConfigs, []byte(config))
			}
		}
	}
	for _, secret := range l.secrets {
		add(cmp.Or(secret.Namespace, ev.engine.Namespace), secret.Name)
	}
	if pod, namespace := tree.Map(ev.object, podSpecPath(ev.request.Kind.Kind)...), ev.request.Namespace; pod != nil && namespace != "" {
		account := read("ServiceAccount", namespace, cmp.Or(tree.String(pod, "serviceAccountName"), "default"))
		named := slices.Concat(tree.List(pod, "imagePullSecrets"), tree.List(account, "imagePullSecrets"))
		for _, secret := range named[:min(len(named), maxPullSecrets)] {
			add(namespace, tree.String(secret, "name"))
		}
	}
	if l.policy.Namespace == "" {
		for _, name := range ev.engine.PullSecrets {
			add(ev.engine.Namespace, name)
		}
	}
	if len(spec.DockerConfigs)+len(spec.Providers) == 0 && !spec.AllowInsecure {
		return registry.Credentials{}, unread
	}
	credentials, err := registry.NewCredentials(spec)
	return credentials, cmp.Or(unread, err)
}

func explainLogin(err, unread error) error {
	if unread == nil {
		return err
	}
	return fmt.Errorf("%w (%w)", err, unread)
}

// secretValue also reads stringData, which a Secret in a file may have.
func secretValue(secret Object, key string) string {
	if plain := tree.String(secret, "stringData", key); plain != "" {
		return plain
	}
	decoded, _ := base64.StdEncoding.DecodeString(tree.String(secret, "data", key)) // bad data fails where it is parsed
	return string(decoded)
}
