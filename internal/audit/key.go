package audit

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	circl "github.com/cloudflare/circl/sign/ed25519"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/audit/flock"
	"bulkhead/internal/platform"
)

const keyName = "key.pem"

// Key returns the signing key of the log in dir, and creates it on first use.
func Key(dir string) (ed25519.PrivateKey, error) {
	key, err := readKey(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := createKey(dir); err != nil {
		return nil, fmt.Errorf("create the audit key: %w", err)
	}
	return readKey(dir)
}

// PublicKey returns the key that verifies the log in dir. Unlike [Key], it creates nothing.
func PublicKey(dir string) (ed25519.PublicKey, error) {
	key, err := readKey(dir)
	if err != nil {
		return nil, err
	}
	return key.Public().(ed25519.PublicKey), nil
}

// Exists reports whether dir holds a log: records, or the key for them. What cannot be read may be one.
func Exists(dir string) bool {
	entries, err := os.ReadDir(dir)
	return errors.Is(err, fs.ErrPermission) ||
		slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == keyName || filepath.Ext(e.Name()) == ".jsonl" })
}

func readKey(dir string) (ed25519.PrivateKey, error) {
	path := filepath.Join(dir, keyName)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the audit key: %w", err)
	}
	if block, _ := pem.Decode(text); block != nil {
		if seed, ok := seedOf(block.Bytes); ok {
			return ed25519.PrivateKey(circl.NewKeyFromSeed(seed)), nil
		}
	}
	return nil, fmt.Errorf("%s is not an Ed25519 private key in PEM: restore it, or move its directory aside to begin a new log", path)
}

// seedOf reads an Ed25519 key in PKCS #8 (RFC 8410).
//
// The standard library would also derive the public key, and first spend milliseconds on a table, which every `run` would
// wait for. CIRCL has its table compiled in, so it does the deriving and the signing. The signatures are the same.
func seedOf(der []byte) (seed []byte, ok bool) {
	var key struct {
		Version   int
		Algorithm pkix.AlgorithmIdentifier
		Wrapped   []byte
	}
	if _, err := asn1.Unmarshal(der, &key); err != nil || !key.Algorithm.Algorithm.Equal(asn1.ObjectIdentifier{1, 3, 101, 112}) {
		return nil, false
	}
	_, err := asn1.Unmarshal(key.Wrapped, &seed)
	return seed, err == nil && len(seed) == ed25519.SeedSize
}

func createKey(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := platform.OpenDirLock(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	return flock.Do(lock, func() error { return createKeyLocked(dir) })
}

func createKeyLocked(dir string) error {
	path := filepath.Join(dir, keyName)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err // nil when another process got there first
	}
	names, err := segmentNames(os.DirFS(dir))
	if err != nil {
		return err
	}
	if len(names) > 0 {
		// Under a second key, no one key would ever verify this log.
		return fmt.Errorf("%s holds records but no %s: restore it, or move the directory aside to begin a new log", dir, keyName)
	}
	return writeNewKey(path)
}

// writeNewKey makes the key appear whole or not at all, even across a power cut.
func writeNewKey(path string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return atomicfile.WriteSynced(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600)
}
