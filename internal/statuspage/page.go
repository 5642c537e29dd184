// Package statuspage serves the worker's status page: a self-contained HTML document, and the JSON
// that it polls.
package statuspage

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	style string
	//go:embed format.js
	formatScript string
	//go:embed chart.js
	chartScript string
	//go:embed page.js
	pageScript string
)

// NewHandler returns the handler for / and for /status.json, which serves the result of snapshot.
func NewHandler(snapshot func(context.Context) any) http.Handler {
	script := formatScript + chartScript + pageScript
	document := strings.NewReplacer("<style></style>", "<style>"+style+"</style>", `<script type="module"></script>`, `<script type="module">`+script+"</script>").Replace(pageHTML)
	// Trusted Types make the browser reject any string that a script assigns as markup.
	policy := "default-src 'none'; script-src " + formatCSPHash(script) + "; style-src " + formatCSPHash(style) + "; connect-src 'self'; img-src data:; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		if r.URL.Path == "/status.json" {
			header.Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(snapshot(r.Context())) // fails if the client has disconnected
			return
		}
		header.Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(w, document)
	})
}

func formatCSPHash(inline string) string {
	sum := sha256.Sum256([]byte(inline))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
