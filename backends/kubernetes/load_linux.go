package kubernetes

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"bulkhead/backends/kubernetes/agent"
	"bulkhead/backends/launch"
	"bulkhead/internal/mounts"
)

// block is the unit in which the binary is sent, so that dd reads no further than its end.
const block = 64 << 10

// loadScript has the loader say whether its image holds this very binary, take it from stdin if not, and run it.
func loadScript(sum []byte, blocks int64) string {
	const installed = "/usr/local/bin/bulkhead"
	return fmt.Sprintf(`if [ -e %[1]s ] && [ "$(sha256sum <%[1]s)" = "%[2]x  -" ]; then printf y; cp %[1]s %[3]s
else printf n; dd of=%[3]s bs=%[4]d count=%[5]d iflag=fullblock status=none; fi
chmod 555 %[3]s; exec %[3]s %[6]s %[7]s`, installed, sum, agent.Binary, block, blocks, agent.Arg, agent.Unpack)
}

// load gives the loader this binary, which then unpacks the files that follow it.
func (b Backend) load(ctx context.Context, k *kubectl, l layout) error {
	self, err := os.Open(launch.Self)
	if err != nil {
		return err
	}
	defer self.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, self)
	if err != nil {
		return err
	}
	blocks := size/block + 1
	ctx, cancel := context.WithTimeout(ctx, stepWithin)
	defer cancel()
	cmd := k.exec(ctx, loaderName, "sh", "-ec", loadScript(sum.Sum(nil), blocks))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	pipe := &notingWriter{Writer: in}
	switch has, _ := io.ReadAll(io.LimitReader(out, 1)); string(has) {
	case "y":
		err = b.send(pipe, bytes.NewReader(nil), l)
	case "n":
		err = b.send(pipe, io.MultiReader(io.NewSectionReader(self, 0, size), bytes.NewReader(make([]byte, blocks*block-size))), l)
	default:
		cancel()
	}
	if err != nil && !pipe.broken { // the fault is here, and the loader must not take half a copy for the whole
		cancel()
		_ = cmd.Wait()
		return fmt.Errorf("copy the files to the pod: %w", err)
	}
	answer, _ := io.ReadAll(io.LimitReader(out, int64(len(agent.Loaded))))
	_ = in.Close()
	_ = cmd.Wait() // the loader's end may kill it, so its status says nothing
	if string(answer) != agent.Loaded {
		return unavailable("check that the loader's image has sh and dd, that this binary was built with CGO_ENABLED=0, and that the pod has room",
			"the files did not reach pod %s: %s", k.pod, cmp.Or(complaint(stderr.Bytes()), "the connection ended"))
	}
	return nil
}

func (b Backend) send(w io.Writer, binary io.Reader, l layout) error {
	buffer := bufio.NewWriterSize(w, block)
	if _, err := io.Copy(buffer, binary); err != nil {
		return err
	}
	archive := tar.NewWriter(buffer)
	for _, m := range l.plan {
		if m.Kind == mounts.Bind {
			if err := b.files.Pack(archive, m.Source, l.subPaths[m.Target]); err != nil {
				return err
			}
		}
	}
	return errors.Join(archive.Close(), buffer.Flush())
}

type notingWriter struct {
	io.Writer
	broken bool
}

func (w *notingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.broken = err != nil
	return n, err
}
