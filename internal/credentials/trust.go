package credentials

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf16"
)

// bundleVariables name a file of certificate authorities, each for some clients.
var bundleVariables = [...]string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT",
	"CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "NIX_SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// systemBundles are where distributions keep their authorities.
var systemBundles = [...]string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// Roots are the certificate authorities that the user trusts: the system's, and those that the usual variables name.
// They hold certificates only, whatever else those files had in them.
type Roots [][]byte

// LoadRoots reads them. stated are the variables that the policy sets, which outrank Bulkhead's own.
func LoadRoots(stated map[string]string) (roots Roots) {
	var paths []string
	if at := slices.IndexFunc(systemBundles[:], isFile); at >= 0 {
		paths = append(paths, systemBundles[at])
	}
	for _, name := range bundleVariables {
		paths = append(paths, cmp.Or(stated[name], os.Getenv(name)))
	}
	for _, dir := range filepath.SplitList(cmp.Or(stated["SSL_CERT_DIR"], os.Getenv("SSL_CERT_DIR"))) {
		entries, _ := os.ReadDir(dir) // clients pass over a missing directory too
		for _, entry := range entries {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	slices.Sort(paths)
	seen := map[string]bool{}
	for _, path := range slices.Compact(paths) {
		if !isFile(path) {
			continue
		}
		content, _ := os.ReadFile(path) // an unreadable file vouches for nothing
		for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				roots = append(roots, block.Bytes)
			}
		}
	}
	return roots
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// Pool returns the roots in the form that verifies a server.
func (roots Roots) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, der := range roots {
		if certificate, err := x509.ParseCertificate(der); err == nil {
			pool.AddCert(certificate)
		}
	}
	return pool
}

func (roots Roots) bundle() []byte {
	var out bytes.Buffer
	for _, der := range roots {
		_ = pem.Encode(&out, &pem.Block{Type: "CERTIFICATE", Bytes: der}) // a bytes.Buffer does not fail
	}
	return out.Bytes()
}

// javaKeystore encodes the roots as JKS, which every JVM reads as a trust store with no password given.
func (roots Roots) javaKeystore() []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	big := binary.BigEndian
	appendText := func(out []byte, text string) []byte { return append(big.AppendUint16(out, uint16(len(text))), text...) }

	out := big.AppendUint32(nil, magic)
	out = big.AppendUint32(out, version)
	out = big.AppendUint32(out, uint32(len(roots)))
	for i, der := range roots {
		out = big.AppendUint32(out, trustedCertificate)
		out = appendText(out, fmt.Sprint("root-", i))
		out = big.AppendUint64(out, 0) // when it was added
		out = appendText(out, "X.509")
		out = append(big.AppendUint32(out, uint32(len(der))), der...)
	}
	// The format ends with a digest under a password, for which this is Java's default, and a fixed phrase.
	var digested []byte
	for _, unit := range utf16.Encode([]rune("changeit")) {
		digested = big.AppendUint16(digested, unit)
	}
	sum := sha1.Sum(slices.Concat(digested, []byte("Mighty Aphrodite"), out))
	return append(out, sum[:]...)
}
