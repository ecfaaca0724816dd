package policy

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/verify/registry"
)

func (c *compiler) imageEntryData(w *api.ImageRegistry, path *field.Path) loader {
	if w.Reference == "" {
		c.errs = append(c.errs, field.Required(path.Child("reference"), ""))
	}
	reference := c.text(w.Reference, path.Child("reference"))
	login := c.login(w.ImageRegistryCredentials, path.Child("imageRegistryCredentials"))
	return c.filtered(func(s *scope) (any, error) {
		written, err := reference.Render(s, nil)
		if err != nil {
			return nil, err
		}
		image, err := registry.ParseImage(written)
		if err != nil {
			return nil, err
		}
		if s.engine.Verifier == nil {
			return nil, outage{errNoRegistry}
		}
		credentials, unread := login.credentials(s.evaluation)
		data, err := s.engine.Verifier.Registry().ImageData(s.ctx, image, credentials)
		if err != nil {
			return nil, outage{explainLogin(err, unread)}
		}
		return imageData(written, image, data)
	}, w.JMESPath, path)
}

func imageData(written string, image registry.Image, data registry.ImageData) (any, error) {
	host := image.Registry
	if host == registry.DockerHub {
		host = "index.docker.io"
	}
	fields := Object{
		"image": written, "registry": host, "repository": image.Repository(), "identifier": image.Identifier(),
		"resolvedImage": host + "/" + image.Repository() + "@" + data.Digest,
	}
	for name, raw := range map[string][]byte{"manifestList": data.Index, "manifest": data.Manifest, "configData": data.Config} {
		decoded, err := Decode(raw)
		if err != nil {
			return nil, fmt.Errorf("the %s of %s is not a JSON object", name, image)
		}
		fields[name] = objectOrNull(decoded)
	}
	return fields, nil
}
