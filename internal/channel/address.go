package channel

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/config"
	"bulkhead/internal/mounts"
)

// Address is the path of a server's socket.
type Address string

// The sockets are not under XDG_RUNTIME_DIR, since most clients drop that variable when they start a server.
func socketDir(state string) string { return filepath.Join(state, "servers") }

// Find returns the addresses of the user's servers. Some may have ended, for which Send returns ErrGone.
func Find(dirs config.Dirs) (found []Address) {
	// A server whose client dropped XDG_STATE_HOME is in the default place.
	states := []string{mounts.RealPath(dirs.State), mounts.RealPath(filepath.Join(dirs.Home, ".local", "state", "bulkhead"))}
	for _, state := range slices.Compact(states) {
		entries, _ := os.ReadDir(socketDir(state)) // it is missing until a server has run
		for _, entry := range entries {
			found = append(found, Address(filepath.Join(socketDir(state), entry.Name())))
		}
	}
	return found
}

// hostPrefix starts the name of each of this machine's sockets. A home may be shared with other machines.
func hostPrefix() string {
	name, _ := os.Hostname()
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x-", sum[:3])
}

func newAddress(dirs config.Dirs) (Address, error) {
	dir := socketDir(dirs.State)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if err := os.Chmod(dir, 0o700); err != nil { //nolint:gosec // it is a directory
		return "", err
	}
	return Address(filepath.Join(dir, hostPrefix()+strings.ToLower(rand.Text()[:8]))), nil
}

func (a Address) listen() (*net.UnixListener, error) {
	name, release, err := shortName(string(a))
	if err != nil {
		return nil, err
	}
	defer release()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
	if err != nil {
		return nil, fmt.Errorf("listen at %s: %w", a, errors.Unwrap(err))
	}
	listener.SetUnlinkOnClose(false) // the short name will mean something else by then
	return listener, nil
}

func (a Address) dial(ctx context.Context) (net.Conn, error) {
	name, release, err := shortName(string(a))
	if err != nil {
		return nil, err
	}
	defer release()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", name)
	if errors.Is(err, errNobodyListens) || errors.Is(err, fs.ErrNotExist) {
		return nil, ErrGone
	} else if err != nil {
		return nil, fmt.Errorf("reach the server at %s: %w", a, errors.Unwrap(err))
	}
	return conn, nil
}

// sweep removes the sockets of this machine's servers that were killed.
func sweep(ctx context.Context, dirs config.Dirs) {
	for _, address := range Find(dirs) {
		// A new socket refuses connections too, between bind and listen.
		info, err := os.Lstat(string(address))
		if err != nil || !strings.HasPrefix(info.Name(), hostPrefix()) || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		conn, err := address.dial(ctx)
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, ErrGone) {
			_ = os.Remove(string(address)) // another server may be sweeping too
		}
	}
}

// ErrInSandbox is the answer to a command that tries to act as the person.
var ErrInSandbox = errors.New("a command that Bulkhead runs cannot control Bulkhead; ask the person to run this in their own terminal")
