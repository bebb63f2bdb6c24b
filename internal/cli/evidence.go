package cli

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"

	"bulkhead/backends"
	"bulkhead/internal/attest"
	"bulkhead/internal/audit"
	"bulkhead/internal/engine"
	"bulkhead/internal/mounts"
	"bulkhead/internal/platform"
	"bulkhead/policy"
)

// evidence is the files that `run` leaves about its command.
type evidence struct {
	receipt, attestation outputFile
	stdout, stderr       hash.Hash
}

func (v *evidence) prepare(e *engine.Engine) error {
	v.receipt.mode = 0o600
	v.attestation.mode = 0o666 // it is made to be handed on
	p, dirs := e.Policy(), e.Config().Dirs
	writable := []string{p.Workspace}
	for _, path := range p.Write {
		writable = append(writable, dirs.Path(path, p.Workspace))
	}
	for _, f := range []*outputFile{&v.receipt, &v.attestation} {
		if err := f.locate(dirs.Path, writable); err != nil {
			return fmt.Errorf("cannot write %s: %w; name a file in a directory that you can write", f.path, err)
		}
	}
	return nil
}

// tap digests the output, if it is to be attested.
func (v *evidence) tap(request *engine.Request) {
	if v.attestation.path != "" {
		v.stdout, v.stderr = sha256.New(), sha256.New()
		request.Stdout, request.Stderr = io.MultiWriter(v.stdout, request.Stdout), io.MultiWriter(v.stderr, request.Stderr)
	}
}

// write runs once the sandbox has ended, so that no command can touch the files.
func (v *evidence) write(e *engine.Engine, receipt backends.Receipt) error {
	if v.receipt.path == "" && v.attestation.path == "" {
		return nil
	}
	redactor, err := audit.NewRedactor(audit.SecretsUnder(e.Policy()), e.Config().Settings.Audit.Redact)
	if err != nil {
		return err
	}
	redactor = redactor.ForCommand(receipt.Command)
	text, _ := json.MarshalIndent(receipt, "", "  ") // plain data
	text = redactor.Strings(text)
	if err := v.receipt.write(append(text, '\n')); err != nil || v.attestation.path == "" {
		return err
	}
	key, err := audit.Key(e.Log.Dir())
	if err != nil {
		return err
	}
	// With the rest of the command in plain view, a digest of all of it would let anyone test guesses at a password.
	command := sha256.Sum256([]byte(redactor.Text(receipt.Command)))
	envelope, err := attest.Sign(key, text, attest.Digests{Command: command[:], Stdout: v.stdout.Sum(nil), Stderr: v.stderr.Sum(nil)})
	if err != nil {
		return err
	}
	return v.attestation.write(envelope)
}

// outputFile is a file that the user named. Inside a tree that sandboxes can write, no link on the way to it is trusted.
type outputFile struct {
	path string
	mode os.FileMode // of a new file, before the umask
	tree string      // the writable tree that holds it, if any
	name string      // within that
}

func (f *outputFile) locate(absolute func(path, base string) string, writable []string) error {
	if f.path == "" {
		return nil
	}
	cwd, _ := os.Getwd()
	f.path = absolute(f.path, cwd)
	// The outermost directory on the way that is writable, by whichever name it is reached.
	for dir := filepath.Dir(f.path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		for _, tree := range writable {
			if resolved := mounts.RealPath(dir); policy.Beneath(resolved, mounts.RealPath(tree)) {
				f.tree = resolved
				f.name, _ = filepath.Rel(dir, f.path)
			}
		}
	}
	if info, err := os.Lstat(f.path); err == nil && info.IsDir() {
		return fmt.Errorf("it is a directory")
	} else if err == nil {
		return nil
	}
	return platform.WritableDir(filepath.Dir(f.path))
}

func (f *outputFile) write(data []byte) error {
	if f.path == "" {
		return nil
	} else if f.tree == "" {
		return f.writeInPlace(data)
	}
	root, err := os.OpenRoot(f.tree)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = root.Remove(f.name) // whatever a command left there; the exclusive open fails if it stays
	file, err := root.OpenFile(f.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.mode)
	if err != nil {
		return fmt.Errorf("write %s: %w", f.path, err)
	}
	defer file.Close()
	_, err = file.Write(data)
	return err
}

// writeInPlace writes to whatever the path names, which may be /dev/stdout or a pipe.
func (f *outputFile) writeInPlace(data []byte) error {
	// A file left by an earlier run may be open to more people than a new one would be. Through a link, as /dev/stdout is,
	// the file is someone else's choice.
	if info, err := os.Lstat(f.path); err == nil && info.Mode().IsRegular() && info.Mode().Perm()&^f.mode&0o066 != 0 {
		if err := os.Chmod(f.path, info.Mode().Perm()&f.mode); err != nil && !errors.Is(err, os.ErrPermission) {
			return err
		}
	}
	return os.WriteFile(f.path, data, f.mode)
}
