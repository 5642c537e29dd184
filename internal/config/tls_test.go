package config_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func TestTLS(t *testing.T) {
	files := testenv.SharedCertificates(t)
	full := config.TLS{CA: files.CA, Cert: files.Cert, Key: files.Key}
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	var err error
	server.TLS, err = full.ServerConfig()
	require.NoError(t, err)
	server.StartTLS()
	defer server.Close()

	call := func(settings config.TLS) error {
		secure, err := settings.ClientConfig()
		require.NoError(t, err)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		response, err := (&http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	assert.NoError(t, call(full))
	assert.Error(t, call(config.TLS{CA: files.CA}), "a server with a CA requires a client certificate")
	assert.ErrorContains(t, call(config.TLS{Cert: files.Cert, Key: files.Key}), "failed to verify certificate")
	full.ServerName = "other.example.com"
	assert.ErrorContains(t, call(full), "not other.example.com")
}

func TestTLSFileProblems(t *testing.T) {
	files := testenv.SharedCertificates(t)
	_, err := (&config.TLS{CA: files.Key}).ClientConfig()
	assert.ErrorContains(t, err, "holds no PEM certificate")
	_, err = (&config.TLS{Cert: files.Cert, Key: "hunter2"}).ClientConfig()
	require.ErrorContains(t, err, "the file that tls.key names")
	assert.NotContains(t, err.Error(), "hunter2")
}
