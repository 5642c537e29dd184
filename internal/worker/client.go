package worker

import (
	"context"

	"github.com/freshet-cache/freshet/internal/client"
)

// openClient opens the client that serves HTTP requests. It shares the worker's connection pools and catalog, so that
// mysql.max_connections limits both.
func (w *Worker) openClient(ctx context.Context) (*client.Client, error) {
	c, err := client.Open(ctx, client.Dependencies{Config: w.Config, Store: w.Store, DB: w.DB, Catalog: w.Catalog, Log: w.Log})
	if err != nil {
		return nil, err
	}
	w.closers = append(w.closers, func() error { c.Close(); return nil })
	return c, w.metrics.Register(c)
}
