package expr

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"math"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	yamlv2 "go.yaml.in/yaml/v2"
	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy/internal/tree"
	"github.com/attestgate/attestgate/verify/registry"
)

const (
	// parseByteCost is the cost of parsing a byte of JSON; YAML costs twice that.
	parseByteCost = 8
	// resolveTimeout and resolveCost bound is_external_url: each name in time, and a run to 16 names.
	resolveTimeout = 2 * time.Second
	resolveCost    = budget / 17
)

var dataFunctions = map[string]function{
	"items":             {"oa s s", items},
	"lookup":            {"oa sn", lookup},
	"object_from_lists": {"a a", objectFromLists},
	"parse_json":        {"s", func(r *run, a []any) (any, error) { return parseJSON(r, []byte(a[0].(string))) }},
	"parse_yaml":        {"s", parseYAML},
	"x509_decode":       {"s", decodeX509},
	"image_normalize":   {"s", normalizeImage},
	"is_external_url":   {"s", isExternalURL},
}

func items(r *run, a []any) (any, error) {
	list := []any{}
	add := func(key, value any) {
		r.spend(objectCost + len(a[1].(string)) + len(a[2].(string)))
		list = append(list, map[string]any{a[1].(string): key, a[2].(string): value})
	}
	switch from := a[0].(type) {
	case map[string]any:
		for _, key := range sortedKeys(r, from) {
			add(key, from[key])
		}
	case []any:
		for i, item := range from {
			add(float64(i), item)
		}
	}
	return list, nil
}

func lookup(_ *run, a []any) (any, error) {
	if object, ok := a[0].(map[string]any); ok {
		key, ok := a[1].(string)
		if !ok {
			return nil, errors.New("the key of an object must be a string")
		}
		return object[key], nil
	}
	index, ok := a[1].(float64)
	if !ok || index != math.Trunc(index) {
		return nil, errors.New("the index of an array must be an integer")
	}
	if list := a[0].([]any); index >= 0 && index < float64(len(list)) {
		return list[int(index)], nil
	}
	return nil, nil
}

func objectFromLists(r *run, a []any) (any, error) {
	r.weigh(a[0])
	object, values := map[string]any{}, a[1].([]any)
	for i, key := range a[0].([]any) {
		if !accepts("snb", key) {
			return nil, errors.New("a key must be a string, a number or a boolean")
		}
		if object[tree.Text(key)] = nil; i < len(values) {
			object[tree.Text(key)] = values[i]
		}
	}
	return object, nil
}

func parseJSON(r *run, data []byte) (v any, err error) {
	r.spend(len(data) * parseByteCost)
	err = json.Unmarshal(data, &v)
	return v, err
}

func parseYAML(r *run, a []any) (any, error) {
	data := []byte(a[0].(string))
	r.spend(len(data) * 2 * parseByteCost)
	if slices.Contains(data, '&') { // weigh what aliases share before JSON spells it out
		var shared any
		if err := yamlv2.Unmarshal(data, &shared); err != nil {
			return nil, err
		}
		r.weigh(shared)
	}
	data, err := yaml.YAMLToJSON(data)
	if err != nil {
		return nil, err
	}
	return parseJSON(r, data)
}

// decodeX509 returns the fields of Go's certificate or request, with an RSA modulus as a string to keep its digits.
func decodeX509(r *run, a []any) (any, error) {
	block, _ := pem.Decode([]byte(a[0].(string)))
	if block == nil {
		return nil, errors.New("failed to decode PEM block")
	}
	var parsed any
	var key *any
	if strings.HasSuffix(block.Type, "CERTIFICATE REQUEST") {
		request, err := x509.ParseCertificateRequest(block.Bytes)
		if err != nil {
			return nil, err
		}
		parsed, key = request, &request.PublicKey
	} else {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		parsed, key = certificate, &certificate.PublicKey
	}
	if public, ok := (*key).(*rsa.PublicKey); ok {
		*key = map[string]any{"N": public.N.String(), "E": public.E}
	}
	data, err := json.Marshal(parsed)
	if err != nil {
		return nil, err
	}
	return parseJSON(r, data)
}

// normalizeImage adds the default registry and tag. A digest takes the place of the tag.
func normalizeImage(_ *run, a []any) (any, error) {
	image, err := registry.ParseImage(a[0].(string))
	if image.Digest != "" {
		return image.Name() + "@" + image.Digest, err
	}
	return image.Name() + ":" + image.Identifier(), err
}

// isExternalURL reports whether no address of the URL's host is private, loopback or link-local. It connects to none.
func isExternalURL(r *run, a []any) (any, error) {
	u, err := url.Parse(a[0].(string))
	if err != nil {
		return nil, err
	}
	if net.ParseIP(u.Hostname()) == nil {
		r.spend(resolveCost)
	}
	ctx, cancel := context.WithTimeout(r.env.Meter().Context, resolveTimeout)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	if err != nil {
		return nil, fatal{err}
	}
	return !slices.ContainsFunc(addresses, func(ip netip.Addr) bool {
		ip = ip.Unmap()
		return ip.IsPrivate() || !ip.IsGlobalUnicast()
	}), nil
}
