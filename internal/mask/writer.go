package mask

import (
	"io"
	"slices"
)

// Copy calls write with a writer that masks on the way to out, and names the secrets that it masked.
func (s *Set) Copy(out io.Writer, write func(io.Writer) error) (names []string, err error) {
	w := &writer{out: out, stream: Stream{Set: s, Found: func(name string) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}}}
	if err = write(w); err == nil {
		_, err = out.Write(w.stream.Flush())
	}
	return names, err
}

type writer struct {
	out    io.Writer
	stream Stream
}

func (w *writer) Write(p []byte) (int, error) {
	_, err := w.out.Write(w.stream.Next(p))
	return len(p), err
}

// Notice tells a reader, who may be a model, that values from .env files were masked.
const Notice = "values from .env files are shown as [masked:NAME]. Files and programs have the real ones; never write the mask back"
