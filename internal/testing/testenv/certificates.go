package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"
)

// Certificates holds the PEM file paths of a private CA and of one certificate that it signed. The
// certificate is valid for servers and clients at 127.0.0.1 and localhost.
type Certificates struct {
	CA, Cert, Key string

	config *tls.Config
}

// SharedCertificates returns the certificates that every server of this process uses.
func SharedCertificates(t testing.TB) *Certificates {
	t.Helper()
	return must(t, getCertificates)
}

// Config returns a tls.Config for a client or a server. It trusts the CA and presents the certificate.
func (c *Certificates) Config() *tls.Config { return c.config.Clone() }

// YAML returns the `tls:` setting of a config file's `mysql:` or `redis:` section.
func (c *Certificates) YAML() string { return fmt.Sprintf("  tls:\n    ca: %q\n", c.CA) }

var getCertificates = sync.OnceValues(func() (*Certificates, error) {
	directory, err := getSharedTempDirectory("certificates")
	if err != nil {
		return nil, err
	}
	authority, err := issueCertificate(&x509.Certificate{
		Subject:  pkix.Name{CommonName: "Freshet test authority"},
		KeyUsage: x509.KeyUsageCertSign,
		IsCA:     true, BasicConstraintsValid: true,
	}, nil)
	if err != nil {
		return nil, err
	}
	leaf, err := issueCertificate(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
	}, authority)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(authority.Leaf)
	c := &Certificates{
		CA: directory.path("ca.pem"), Cert: directory.path("cert.pem"), Key: directory.path("key.pem"),
		config: &tls.Config{RootCAs: roots, ClientCAs: roots, Certificates: []tls.Certificate{*leaf}, ServerName: loopback},
	}
	return c, errors.Join(
		writePEM(c.CA, "CERTIFICATE", authority.Leaf.Raw),
		writePEM(c.Cert, "CERTIFICATE", leaf.Leaf.Raw),
		writePEM(c.Key, "PRIVATE KEY", key))
})

// issueCertificate generates a key for template and signs it with issuer. If issuer is nil, the
// certificate is self-signed.
func issueCertificate(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}
