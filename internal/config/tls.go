package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// TLS names the PEM files for one end of a connection.
type TLS struct {
	CA         string `yaml:"ca"`
	Cert       string `yaml:"cert"`
	Key        string `yaml:"key"`
	ServerName string `yaml:"server_name"`
}

// ClientConfig returns the tls.Config for a client, or nil if t is nil. If t.CA is empty, the
// system's root certificates are trusted.
func (t *TLS) ClientConfig() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CA != "" {
		pem, err := os.ReadFile(t.CA)
		if err != nil {
			return nil, fmt.Errorf("reading tls.ca: %w", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls.ca: %s holds no PEM certificate", t.CA)
		}
	}
	if t.Cert != "" || t.Key != "" {
		pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
		if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Path == t.Key {
			// Omit the path from the error: tls.key may hold a private key that was pasted by mistake.
			return nil, fmt.Errorf("reading the file that tls.key names: %w", failure.Err)
		}
		if err != nil {
			return nil, fmt.Errorf("reading tls.cert and tls.key: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return settings, nil
}

// ServerConfig returns the tls.Config for a listener, or nil if t is nil. If t.CA is set, clients
// must present a certificate signed by that CA.
func (t *TLS) ServerConfig() (*tls.Config, error) {
	settings, err := t.ClientConfig()
	if settings != nil && settings.RootCAs != nil {
		settings.ClientCAs, settings.ClientAuth = settings.RootCAs, tls.RequireAndVerifyClientCert
	}
	return settings, err
}
