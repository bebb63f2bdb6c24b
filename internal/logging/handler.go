package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"bulkhead/internal/audit"
)

// Handler writes one line for each record, with control characters escaped, and offers the record
// to a Forwarder. The two have separate thresholds. Secrets are redacted for both.
type Handler struct {
	// redactor is made for the first record, since most runs log nothing.
	redactor func() audit.Redactor

	text    slog.Handler
	forward *Forwarder
	attrs   map[string]any // from WithAttrs; never changed once set
	prefix  string         // the open groups, as "a.b."
}

// NewHandler returns a handler that writes records of at least level to w, which is stderr
// outside tests. forward may be nil.
func NewHandler(w io.Writer, level slog.Leveler, forward *Forwarder) *Handler {
	rename := func(groups []string, a slog.Attr) slog.Attr {
		if len(groups) == 0 && a.Key == slog.LevelKey {
			if l, ok := a.Value.Any().(slog.Level); ok {
				return slog.String(a.Key, LevelName(l))
			}
		}
		return a
	}
	return &Handler{
		redactor: sync.OnceValue(func() audit.Redactor { return audit.Redactor{}.With(audit.SecretsOf(os.Environ())) }),
		text:     slog.NewTextHandler(&droppingWriter{w: w}, &slog.HandlerOptions{Level: level, ReplaceAttr: rename}),
		forward:  forward,
	}
}

// redactAll returns attrs without secrets. A value of any type that holds one becomes a string.
func (h *Handler) redactAll(attrs []slog.Attr) []slog.Attr {
	clean := make([]slog.Attr, len(attrs))
	for i, a := range attrs {
		a.Value = a.Value.Resolve()
		switch a.Value.Kind() {
		case slog.KindGroup:
			a.Value = slog.GroupValue(h.redactAll(a.Value.Group())...)
		case slog.KindString, slog.KindAny:
			text := a.Value.String()
			if redacted := h.redactor().Text(text); redacted != text {
				a.Value = slog.StringValue(redacted)
			}
		}
		clean[i] = a
	}
	return clean
}

func (h *Handler) forwards(level slog.Level) bool {
	return h.forward != nil && level >= h.forward.level.Level()
}

// Enabled implements slog.Handler.
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.text.Enabled(ctx, level) || h.forwards(level)
}

// Handle implements slog.Handler.
func (h *Handler) Handle(ctx context.Context, original slog.Record) error {
	r := slog.NewRecord(original.Time, original.Level, h.redactor().Text(original.Message), original.PC)
	r.AddAttrs(h.redactAll(slices.Collect(original.Attrs))...)
	var err error
	if h.text.Enabled(ctx, r.Level) {
		err = h.text.Handle(ctx, r)
	}
	if h.forwards(r.Level) {
		m := Message{Time: r.Time, Level: r.Level, Text: r.Message, Context: map[string]any{}}
		maps.Copy(m.Context, h.attrs)
		for a := range r.Attrs {
			flatten(m.Context, h.prefix, a)
		}
		m.Logger, _ = m.Context[LoggerKey].(string)
		delete(m.Context, LoggerKey)
		h.forward.offer(m)
	}
	return err
}

// WithAttrs implements slog.Handler.
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	attrs = h.redactAll(attrs)
	next := &Handler{redactor: h.redactor, text: h.text.WithAttrs(attrs), forward: h.forward, attrs: map[string]any{}, prefix: h.prefix}
	maps.Copy(next.attrs, h.attrs)
	for _, a := range attrs {
		flatten(next.attrs, h.prefix, a)
	}
	return next
}

// WithGroup implements slog.Handler.
func (h *Handler) WithGroup(name string) slog.Handler {
	if name == "" {
		return h
	}
	return &Handler{redactor: h.redactor, text: h.text.WithGroup(name), forward: h.forward, attrs: h.attrs, prefix: h.prefix + name + "."}
}

// flatten stores only strings, integers and booleans, which always encode as JSON and share no
// memory with the caller while they wait in the queue.
func flatten(into map[string]any, prefix string, a slog.Attr) {
	switch v := a.Value.Resolve(); v.Kind() {
	case slog.KindGroup:
		if a.Key != "" {
			prefix += a.Key + "."
		}
		for _, member := range v.Group() {
			flatten(into, prefix, member)
		}
	case slog.KindString, slog.KindInt64, slog.KindUint64, slog.KindBool:
		into[prefix+a.Key] = v.Any()
	default:
		if a.Key != "" {
			into[prefix+a.Key] = fmt.Sprint(v.Any())
		}
	}
}
