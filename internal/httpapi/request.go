package httpapi

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/freshet-cache/freshet/internal/budget"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/client"
)

// endpoint handles a request for one cache. If it returns an error, the caller writes the error response.
type endpoint func(w http.ResponseWriter, r *http.Request, cache *client.Cache) error

// newCacheHandler adapts handle to a route with a {cache} wildcard, and gives each request a memory
// account.
func newCacheHandler(caches *client.Client, handle endpoint) http.Handler {
	return http.HandlerFunc(func(inner http.ResponseWriter, r *http.Request) {
		conn := getConnection(r)
		w := &response{ResponseWriter: inner, memory: budget.Account{Budget: conn.listener.budget}}
		defer w.memory.Close()
		w.Header()["X-Content-Type-Options"] = noSniff
		cache, err := caches.Cache(r.PathValue("cache"))
		if err == nil {
			err = w.memory.Reserve(requestBytes)
		}
		if err == nil {
			conn.idleSince.Store(0)
			err = handle(w, r, cache)
		}
		if errors.Is(err, budget.ErrExhausted) && r.ContentLength != 0 {
			w.Header().Set("Connection", "close") // or net/http would wait for the rest of the body first
		}
		if err != nil {
			writeError(w, err)
		}
	})
}

// parseQueryKey returns the key parameters in the URL query, in placeholder order.
func parseQueryKey(r *http.Request, cache *client.Cache) ([]string, error) {
	// Fast path: a single unescaped parameter needs no maps.
	bound, _ := cache.GetBound()
	name, value, _ := strings.Cut(r.URL.RawQuery, "=")
	if names := bound.Template.Placeholders(); len(names) == 1 && names[0] == name && !strings.ContainsAny(value, "&;%+") {
		return []string{value}, nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, newAPIError(http.StatusBadRequest, "bad_request", "the query string is not valid: "+err.Error())
	}
	params := make(map[string]string, len(query))
	for name, values := range query {
		if len(values) > 1 {
			return nil, &catalog.ParamError{Name: name, Problem: "is given more than once"}
		}
		params[name] = values[0]
	}
	return cache.OrderParams(params)
}
