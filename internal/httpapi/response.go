package httpapi

import (
	"net/http"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/budget"
)

const (
	// requestBytes is the memory reserved for a request, excluding its headers, body and values.
	requestBytes = 8 << 10
	// A client must read each writeChunkBytes of a response within writeChunkTimeout. Otherwise a stalled
	// client would hold its reservation for the whole writeTimeout.
	writeChunkBytes   = 256 << 10
	writeChunkTimeout = 10 * time.Second
)

// response is the ResponseWriter of a /v1 request, with the request's reservations.
type response struct {
	http.ResponseWriter
	memory budget.Account

	chunkBytes int       // written since the write deadline was last set
	deadline   time.Time // of the whole response, once it has exceeded a chunk
}

// getAccount returns the request's memory account. w must be the ResponseWriter passed to an endpoint.
func getAccount(w http.ResponseWriter) *budget.Account { return &w.(*response).memory }

func (r *response) Write(body []byte) (written int, err error) {
	for chunk := range slices.Chunk(body, writeChunkBytes) {
		r.chunkBytes += len(chunk)
		if r.chunkBytes >= writeChunkBytes {
			r.startChunk()
		}
		n, err := r.ResponseWriter.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (r *response) startChunk() {
	now := time.Now()
	r.chunkBytes = 0
	if r.deadline.IsZero() {
		r.deadline = now.Add(writeTimeout)
	}
	deadline := now.Add(min(writeChunkTimeout, r.deadline.Sub(now)))
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(deadline) // if the connection is closed, Write returns the error
}
