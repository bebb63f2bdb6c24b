package e2e

import (
	"os"
	"syscall"
	"testing"
	"time"

	"bulkhead/test/harness"
)

func TestKeysPassWhileStderrIsStalled(t *testing.T) {
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		pipe := f.Outside + "/stderr"
		f.Must(syscall.Mkfifo(pipe, 0o600))
		f.Must(os.Chmod(pipe, 0o666))
		reader, err := syscall.Open(pipe, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		f.Must(err)
		defer syscall.Close(reader)
		for err == nil { // until the pipe is full, so that the first write to it blocks
			_, err = syscall.Write(reader, make([]byte, 4096))
		}

		const command = `yes >&2 & sleep 0.2; touch stalled; read name; touch "got-$name"; wait`
		shell := []string{"-c", `exec "$@" 2>` + pipe, "sh", harness.Binary(t)}
		term := f.InTerminal(f.Program("sh", append(shell, run(flags, "-c", command)...)...))
		harness.Eventually(t, "stderr has stalled", func() bool { return f.Exists("stalled") })
		// Each key that waited for an answer from behind the output would take the half minute that a call is given.
		for _, key := range "abcdefgh\r" {
			term.Type(string(key))
			time.Sleep(10 * time.Millisecond)
		}
		harness.Eventually(t, "the keys have arrived", func() bool { return f.Exists("got-abcdefgh") })
	})
}
