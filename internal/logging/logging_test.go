package logging

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestLevels(t *testing.T) {
	last := Debug - 1
	for _, name := range strings.Fields("debug info notice warning error critical alert emergency") {
		level, err := ParseLevel(strings.ToUpper(name))
		if err != nil || level <= last || LevelName(level) != name || LevelName(level+1) != name {
			t.Errorf("%s: %v, %v", name, level, err)
		}
		last = level
	}
	if level, err := ParseLevel("warn"); err != nil || level != Warning {
		t.Errorf("warn: %v, %v", level, err)
	}
	if _, err := ParseLevel("loud"); err == nil {
		t.Error("an unknown level was accepted")
	}
}

func TestThresholdsAreSeparate(t *testing.T) {
	var stderr bytes.Buffer
	var got []string
	f := NewForwarder()
	f.Attach(func(m Message) { got = append(got, fmt.Sprint(m.Logger, " ", m.Text, " ", m.Context)) })
	log := slog.New(NewHandler(&stderr, Notice, f)).With(LoggerKey, "engine").WithGroup("job").With("id", 7)

	log.Debug("nowhere")
	log.Info("client", "error", errors.New("boom"), slog.Group("g", "ok", true))
	f.SetLevel(Alert)
	log.Log(t.Context(), Critical, "two\nlines\x1b")

	if want := "[engine client map[job.error:boom job.g.ok:true job.id:7]]"; fmt.Sprint(got) != want {
		t.Errorf("forwarded %v", got)
	}
	if s := stderr.String(); strings.Count(s, "\n") != 1 || !strings.Contains(s, `level=critical msg="two\nlines\x1b" logger=engine job.id=7`) {
		t.Errorf("stderr = %s", s)
	}
}

func TestQueueAndRateLimit(t *testing.T) {
	f, now := NewForwarder(), time.Now()
	f.now = func() time.Time { return now }
	f.SetLimits(4, 2)
	log := slog.New(NewHandler(io.Discard, Info, f))
	say := func(texts string) {
		for text := range strings.FieldsSeq(texts) {
			log.Info(text)
		}
	}
	var got []string
	say("a b c")
	f.Attach(func(m Message) { got = append(got, m.Text) })
	say("d e f")
	now = now.Add(time.Minute)
	say("g")
	want := "1 log messages were dropped|b|c|d|2 log messages were dropped|g"
	if strings.Join(got, "|") != want {
		t.Errorf("got %q", got)
	}
}

func TestSecretsReachNeitherStderrNorTheClient(t *testing.T) {
	t.Setenv("DUMMY_TOKEN", "SEKRIT-1")
	var stderr, client bytes.Buffer
	f := NewForwarder()
	f.Attach(func(m Message) { fmt.Fprint(&client, m) })
	log := slog.New(NewHandler(&stderr, Info, f)).With("command", "mysql -pSEKRIT-2 db").WithGroup("job")
	log.Warn("got SEKRIT-1", slog.Group("g", "error", errors.New("curl -su a:SEKRIT-3 failed")))
	for _, got := range []string{stderr.String(), client.String()} {
		if strings.Contains(got, "SEKRIT") || strings.Count(got, "[REDACTED]") != 3 {
			t.Errorf("logged %s", got)
		}
	}
}
