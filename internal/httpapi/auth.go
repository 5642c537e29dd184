package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// proxyHeaders indicate that a loopback peer is forwarding another client's request.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// authorizer restricts access to /v1 and the status page. It requires http.token if that is set, and a
// direct loopback request otherwise.
type authorizer struct {
	// digest is the SHA-256 of the token, so that comparison time does not reveal the token's length. It
	// is nil if there is no token.
	digest *[sha256.Size]byte
}

func newAuthorizer(token string) authorizer {
	if token == "" {
		return authorizer{}
	}
	return authorizer{new(sha256.Sum256([]byte(token)))}
}

func (a authorizer) wrapHandler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.authorizeRequest(w, r); err != nil {
			writeError(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (a authorizer) authorizeRequest(w http.ResponseWriter, r *http.Request) error {
	if a.digest == nil {
		if !isLoopback(r.RemoteAddr) || !isLoopback(r.Host) {
			// The Host check prevents DNS rebinding, in which a web page resolves its own domain to
			// 127.0.0.1.
			return newAPIError(http.StatusForbidden, "forbidden", "without http.token, only requests from and to a loopback address are answered")
		}
		if slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header[name] != nil }) {
			return newAPIError(http.StatusForbidden, "forbidden", "without http.token, requests that come through a proxy are not answered")
		}
		return checkOrigin(r)
	}
	// A browser can send the token as a Basic password, and then also attaches it to cross-site requests,
	// so Basic authentication needs the origin check.
	_, token, basic := r.BasicAuth()
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		token = bearer
	}
	if digest := sha256.Sum256([]byte(token)); subtle.ConstantTimeCompare(digest[:], a.digest[:]) != 1 {
		w.Header()["Www-Authenticate"] = []string{`Bearer realm="freshet"`, `Basic realm="freshet"`}
		return newAPIError(http.StatusUnauthorized, "unauthorized", "send http.token as `Authorization: Bearer TOKEN`")
	}
	if basic {
		return checkOrigin(r)
	}
	return nil
}

// checkOrigin rejects cross-site browser requests, except for navigation to the status page.
func checkOrigin(r *http.Request) error {
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	_, host, _ := strings.Cut(origin, "://")
	isStatusPageLink := r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document"
	if origin != "" && host != r.Host || site != "" && site != "same-origin" && site != "none" && !isStatusPageLink {
		return newAPIError(http.StatusForbidden, "forbidden", "requests from other sites' pages are not answered")
	}
	return nil
}

// isLoopback reports whether address, a host with or without a port, is a loopback address.
func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	if strings.EqualFold(host, "localhost") {
		return true
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback()
}
