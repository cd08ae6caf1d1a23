// Package certs makes the certificate that the local servers present for TLS.
//
// It serves stint's own programs and is no stable API.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/stintjobs/stint/dev/local/proc"
)

// A CA is a self-signed certificate for 127.0.0.1 and localhost, which is its own authority.
type CA struct {
	File    string // the certificate in PEM: the value for SSL_CERT_FILE
	KeyFile string
	Pair    tls.Certificate // for a server's tls.Config
	Pool    *x509.CertPool  // for a client's

	dir *proc.Dir // held, because a collected Dir is removed
}

var shared = sync.OnceValues(create)

// Shared returns this process's CA, whose files last until the process ends. There is one only,
// because Go reads SSL_CERT_FILE once.
func Shared() (*CA, error) { return shared() }

// Trust points SSL_CERT_FILE at the shared CA, for this process and its children. Call it from
// TestMain, before any TLS handshake. Go ignores that variable on macOS.
func Trust() error {
	ca, err := Shared()
	if err != nil {
		return err
	}
	return os.Setenv("SSL_CERT_FILE", ca.File)
}

func create() (*CA, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "stint local servers"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(0, 1, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	dir, dirErr := proc.NewDir("ca")
	if err := errors.Join(certErr, keyErr, dirErr); err != nil {
		return nil, err
	}

	ca := &CA{File: filepath.Join(dir.Path, "ca.pem"), KeyFile: filepath.Join(dir.Path, "key.pem"), Pool: x509.NewCertPool(), dir: dir}
	if err := errors.Join(
		dir.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))),
		dir.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))),
	); err != nil {
		return nil, err
	}
	if ca.Pair, err = tls.LoadX509KeyPair(ca.File, ca.KeyFile); err != nil {
		return nil, err
	}
	ca.Pool.AddCert(ca.Pair.Leaf)
	return ca, nil
}
