package server

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// fromAPIServer passes on only the calls that come with a client certificate of the API server, if one is asked for.
func (o *Options) fromAPIServer(next http.Handler) http.Handler {
	if o.ClientCAs == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := o.checkCaller(r); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (o *Options) checkCaller(r *http.Request) error {
	if len(r.TLS.VerifiedChains) == 0 {
		return errors.New("attestgate wants a client certificate: give the API server one in the kubeConfigFile of its admission configuration")
	}
	if name := r.TLS.VerifiedChains[0][0].Subject.CommonName; !slices.Contains(o.ClientNames, name) {
		return fmt.Errorf("attestgate's --client-name does not list %q", name)
	}
	return nil
}
