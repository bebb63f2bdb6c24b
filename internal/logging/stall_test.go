package logging

import (
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
)

func TestAReaderThatStallsHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		log := slog.New(NewHandler(writer, Info, nil))
		for _, message := range []string{"first", "second", "third"} {
			log.Info(message)
		}
		var seen strings.Builder
		go func() { _, _ = io.Copy(&seen, reader) }()
		synctest.Wait()
		log.Info("last")
		_ = writer.Close()
		synctest.Wait()
		for _, want := range []string{"first", "2 log records were dropped", "last"} {
			if !strings.Contains(seen.String(), want) {
				t.Errorf("%q is not in:\n%s", want, &seen)
			}
		}
	})
}
