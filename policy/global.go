package policy

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/attestgate/attestgate/policy/api"
	"github.com/attestgate/attestgate/policy/internal/expr"
)

// GlobalCall returns the request of a GlobalContextEntry, which has no variables.
func GlobalCall(written api.APICall) Call {
	call := Call{Method: written.Method, Path: written.URLPath, Headers: map[string]string{}}
	if service := written.Service; service != nil {
		call.URL, call.CABundle = service.URL, service.CABundle
		for _, header := range service.Headers {
			call.Headers[header.Key] = header.Value
		}
	}
	if call.Method == http.MethodPost {
		body := Object{}
		for _, member := range written.Data {
			body[member.Key] = member.Value
		}
		call.Body, _ = json.Marshal(body) // each value came from JSON
	}
	return call
}

// Project returns what a JMESPath makes of a GlobalContextEntry's data. An empty one gives it whole.
func Project(jmesPath string, data any) (any, error) {
	if jmesPath == "" {
		return data, nil
	}
	compiled, err := expr.Compile(jmesPath)
	if err != nil {
		return nil, err
	}
	// The result is shared, so no request's deadline applies.
	return compiled.Search(data, &(&Engine{}).begin(context.Background(), &Set{}, &Request{}).root)
}
