package audit

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"testing"
)

func FuzzAKeyIsReadAsTheStandardLibraryReadsIt(f *testing.F) {
	der, _ := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{7}, ed25519.SeedSize)))
	f.Add(der)
	f.Add(der[:len(der)-1])
	f.Fuzz(func(t *testing.T, der []byte) {
		parsed, _ := x509.ParsePKCS8PrivateKey(der)
		want, isKey := parsed.(ed25519.PrivateKey)
		if seed, ok := seedOf(der); isKey && (!ok || !bytes.Equal(seed, want.Seed())) {
			t.Errorf("got %x, want %x", seed, want.Seed())
		}
	})
}
