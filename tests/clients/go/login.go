package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// login is by SASL over TLS.
type login struct {
	CA, Mechanism, User, Password string
}

func (r request) connect(options ...kgo.Opt) (*kgo.Client, error) {
	options = append(options, kgo.SeedBrokers(r.Address))
	if l := r.Login; l != nil {
		certificates, err := os.ReadFile(l.CA)
		if err != nil {
			return nil, err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(certificates)
		mechanism := map[string]sasl.Mechanism{
			"PLAIN":         plain.Auth{User: l.User, Pass: l.Password}.AsMechanism(),
			"SCRAM-SHA-256": scram.Auth{User: l.User, Pass: l.Password}.AsSha256Mechanism(),
			"SCRAM-SHA-512": scram.Auth{User: l.User, Pass: l.Password}.AsSha512Mechanism(),
		}[l.Mechanism]
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(mechanism))
	}
	return kgo.NewClient(options...)
}
