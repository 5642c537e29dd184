// Package httpapi is the worker's HTTP server. It serves the /v1 cache API, metrics, health checks and the
// status page, within a fixed memory budget.
package httpapi

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/freshet-cache/freshet/internal/budget"
	"github.com/freshet-cache/freshet/internal/client"
	"github.com/freshet-cache/freshet/internal/config"
)

const (
	// drainTimeout is how long shutdown waits for in-flight requests.
	drainTimeout   = 4 * time.Second
	writeTimeout   = time.Minute
	maxHeaderBytes = 64 << 10
)

// Options are the server's settings and dependencies.
type Options struct {
	Settings config.HTTP
	Log      *slog.Logger
	Metrics  prometheus.Gatherer
	// Ready returns nil if the worker is ready, or an error that describes what it is waiting for.
	Ready func(context.Context) error
	// Client serves the /v1 requests.
	Client *client.Client
	// Page, if not nil, serves / and /status.json, with the same authorization as /v1.
	Page http.Handler
}

// Server serves the endpoints.
type Server struct {
	http *http.Server
}

// New returns a server that is not yet listening.
func New(opts Options) (*Server, error) {
	tlsConfig, err := opts.Settings.TLS.ServerConfig()
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(opts.Metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := opts.Ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	auth := newAuthorizer(opts.Settings.Token)
	for route, handle := range map[string]endpoint{
		"GET /v1/caches/{cache}":        handleGet,
		"PATCH /v1/caches/{cache}":      handlePatch,
		"POST /v1/caches/{cache}/batch": handleBatch,
		"POST /v1/caches/{cache}/evict": handleEvict,
		"POST /v1/caches/{cache}/sync":  handleSync,
	} {
		mux.Handle(route, auth.wrapHandler(newCacheHandler(opts.Client, handle)))
	}
	mux.Handle("/v1/", auth.wrapHandler(http.HandlerFunc(handleUnknownRoute)))
	if opts.Page != nil {
		mux.Handle("GET /{$}", auth.wrapHandler(opts.Page))
		mux.Handle("GET /status.json", auth.wrapHandler(opts.Page))
	}
	return &Server{&http.Server{
		Handler: releaseHeaders(mux), ConnContext: withConnection, TLSConfig: tlsConfig, ErrorLog: slog.NewLogLogger(opts.Log.Handler(), slog.LevelDebug),
		ReadTimeout: 30 * time.Second, WriteTimeout: writeTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
	}}, nil
}

// Serve handles requests on socket until ctx is cancelled, and then waits up to drainTimeout for in-flight
// requests.
func (s *Server) Serve(ctx context.Context, socket net.Listener) error {
	bounded := &listener{Listener: socket, budget: new(budget.Budget), connectionBytes: plainConnectionBytes, connections: map[*connection]int{}}
	socket = bounded
	if s.http.TLSConfig != nil {
		socket, bounded.connectionBytes = tls.NewListener(bounded, s.http.TLSConfig), tlsConnectionBytes
	}
	failed := make(chan error, 1)
	go func() { failed <- s.http.Serve(socket) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	defer s.http.Close()
	return s.http.Shutdown(ctx)
}
