package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/freshet-cache/freshet/internal/budget"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/client"
	"github.com/freshet-cache/freshet/internal/loader"
)

// apiError is the status and JSON body of an error response.
type apiError struct {
	status  int
	Message string `json:"error"`
	// Code is a stable, machine-readable identifier.
	Code      string `json:"code"`
	Parameter string `json:"parameter,omitempty"`
}

func (p *apiError) Error() string { return p.Message }

// newAPIError returns an error that is answered with the given status and code.
func newAPIError(status int, code, message string) error {
	return &apiError{status: status, Code: code, Message: message}
}

// handleUnknownRoute responds with a distinct code, so that a mistyped URL is not mistaken for a missing
// row.
func handleUnknownRoute(w http.ResponseWriter, _ *http.Request) {
	writeError(w, newAPIError(http.StatusBadRequest, "unknown_route",
		"use GET or PATCH /v1/caches/NAME?parameter=value, or POST to /v1/caches/NAME/batch, /evict or /sync"))
}

// writeError writes the error response for err.
func writeError(w http.ResponseWriter, err error) {
	p := classifyError(err)
	if p.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, p.status, p)
}

func classifyError(err error) *apiError {
	if p, ok := errors.AsType[*apiError](err); ok {
		return p
	}
	p := &apiError{status: http.StatusServiceUnavailable, Code: "unavailable", Message: err.Error()}
	param, isParam := errors.AsType[*catalog.ParamError](err)
	switch {
	case isParam:
		p.status, p.Code, p.Parameter = http.StatusBadRequest, "bad_parameter", param.Name
	case errors.Is(err, client.ErrNotFound):
		p.status, p.Code = http.StatusNotFound, "not_found"
	case errors.Is(err, client.ErrUnknownCache):
		p.status, p.Code = http.StatusNotFound, "unknown_cache"
	case errors.Is(err, client.ErrNotStored):
		p.status, p.Code = http.StatusBadRequest, "not_stored"
	case errors.Is(err, loader.ErrTooLarge), errors.Is(err, budget.ErrTooLarge):
		p.status, p.Code = http.StatusRequestEntityTooLarge, "too_large"
	case errors.Is(err, budget.ErrExhausted):
		p.Code = "overloaded"
	case errors.Is(err, context.DeadlineExceeded):
		p.Code = "timeout"
	}
	return p
}

// writeJSON writes body as a response with Cache-Control: no-store.
func writeJSON(w http.ResponseWriter, status int, body any) {
	header := w.Header()
	header["Content-Type"], header["Cache-Control"] = jsonType, noStore
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // an error means that the client has disconnected
}
