package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/freshet-cache/freshet/internal/client"
	"github.com/freshet-cache/freshet/internal/writer"
	"github.com/freshet-cache/freshet/internal/writeschema"
)

// handlePatch applies a write-back write to one row.
func handlePatch(w http.ResponseWriter, r *http.Request, cache *client.Cache) error {
	inputs, err := parseQueryKey(r, cache)
	if err != nil {
		return err
	}
	var body struct {
		Set       map[string]any `json:"set"`
		Increment map[string]any `json:"increment"`
	}
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	change := client.Change{Set: body.Set, Increment: body.Increment, IdempotencyKey: r.Header.Get("Idempotency-Key")}
	if err := cache.Write(ctx, inputs, change); err != nil {
		return classifyWriteError(err)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// classifyWriteError converts write-specific errors to an apiError, and returns others unchanged.
func classifyWriteError(err error) error {
	_, badValue := errors.AsType[*writeschema.ValueError](err)
	switch {
	case errors.Is(err, writer.ErrUncertain):
		return newAPIError(http.StatusServiceUnavailable, "uncertain", err.Error())
	case badValue, errors.Is(err, client.ErrEmptyWrite):
		return newAPIError(http.StatusBadRequest, "bad_write", err.Error())
	case errors.Is(err, client.ErrNotWritable):
		return newAPIError(http.StatusBadRequest, "not_writable", err.Error())
	case errors.Is(err, writer.ErrKeyReused):
		return newAPIError(http.StatusUnprocessableEntity, "key_reused", err.Error())
	case errors.Is(err, writer.ErrBacklogFull):
		return newAPIError(http.StatusServiceUnavailable, "backlog_full", err.Error())
	}
	return err
}
