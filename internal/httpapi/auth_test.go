package httpapi

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyLoopbackPeersAreAllowedWithoutToken(t *testing.T) {
	for peer, allowed := range map[string]bool{"127.0.0.1:9": true, "[::1]:9": true, "192.0.2.1:9": false} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost/", nil)
		request.RemoteAddr = peer
		assert.Equal(t, allowed, newAuthorizer("").authorizeRequest(httptest.NewRecorder(), request) == nil, peer)
	}
}
