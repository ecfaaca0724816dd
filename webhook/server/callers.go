package server

import (
	"fmt"
	"net/http"
	"slices"
)

// fromAPIServer passes on only the calls that come with a client certificate of the API server, if one is asked for.
func (o *Options) fromAPIServer(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch chains := r.TLS.VerifiedChains; {
		case o.ClientCAs != nil && len(chains) == 0:
			http.Error(w, "attestgate wants a client certificate: give the API server one in the kubeConfigFile of its admission configuration", http.StatusForbidden)
		case o.ClientCAs != nil && !slices.Contains(o.ClientNames, chains[0][0].Subject.CommonName):
			http.Error(w, fmt.Sprintf("attestgate's --client-name does not list %q", chains[0][0].Subject.CommonName), http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	}
}
