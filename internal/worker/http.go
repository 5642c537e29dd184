package worker

import (
	"context"
	"net"

	"github.com/freshet-cache/freshet/internal/httpapi"
)

// addHTTP must run last, after the other components have registered their metrics and handlers.
func (w *Worker) addHTTP(ctx context.Context) (err error) {
	if w.http.Client, err = w.openClient(ctx); err != nil {
		return err
	}
	w.http.Settings, w.http.Log, w.http.Metrics, w.http.Ready = w.Config.HTTP, w.Log, w.metrics, w.checkReadiness
	server, err := httpapi.New(w.http)
	if err != nil {
		return w.Config.Locate("http").Errorf("%w", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", w.Config.HTTP.Listen)
	if err != nil {
		return w.Config.Locate("http", "listen").Errorf("%w; set http.listen to a free address", err)
	}
	w.closers = append(w.closers, listener.Close)
	w.workerTasks = append(w.workerTasks, func(ctx context.Context) error { return server.Serve(ctx, listener) })
	return nil
}

// checkReadiness returns the error of the first readiness check that fails, or nil.
func (w *Worker) checkReadiness(ctx context.Context) error {
	for _, check := range w.readinessChecks {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}
