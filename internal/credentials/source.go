package credentials

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	defaultLifetime = 15 * time.Minute
	mostSourceBytes = 1 << 20
	longestValue    = 16 << 10
)

// Value is a secret as a Source gives it.
type Value struct {
	Secret string
	// Username, if set, replaces the default user in Basic authentication.
	Username string
	// Expires is when the Source is to be asked again. Zero means only after a server has refused the value.
	Expires time.Time
}

// Source fetches a value. spent is the secret that has expired or been refused, and is empty the first time. Its errors are
// shown to commands, so they must hold no secret.
type Source func(ctx context.Context, spent string) (Value, error)

// Host is the machine that values come from.
type Host struct {
	// Path makes a file's name absolute.
	Path func(name string) string
	// Run runs a program on the host with some input, and returns its output. See Runner.
	Run func(ctx context.Context, argv []string, input string) (string, error)
	// Sources, by variable, replace what the entries name. They are for values that take Go code to fetch.
	Sources map[string]Source
}

// sourceOf returns an entry's source, and whether asking it again can give another value.
func (h Host) sourceOf(e Entry) (source Source, renewable bool) {
	switch {
	case h.Sources[e.Name()] != nil:
		return h.Sources[e.Name()], true
	case e.File != "":
		return fileSource(h.Path(e.File), e.Field), true
	case len(e.Command) > 0:
		return h.commandSource(e, e.Command), true
	case e.GitHelper:
		return h.gitSource(e), true
	}
	names := e.Variables
	if e.Variable != "" {
		names = names[:1]
	}
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			return func(context.Context, string) (Value, error) { return Value{Secret: value}, nil }, false
		}
	}
	unset := fmt.Errorf("the variable %s is not set in Bulkhead's environment", strings.Join(names, " or "))
	return func(ctx context.Context, _ string) (Value, error) {
		if e.fallback == nil {
			return Value{}, unset
		}
		value, err := h.commandSource(e, e.fallback)(ctx, "")
		if err != nil {
			return Value{}, fmt.Errorf("%w, and %w", unset, err)
		}
		return value, nil
	}, true
}

// fileSource gives values that expire at once, so a program on the host that renews the file is followed.
func fileSource(path, field string) Source {
	return func(context.Context, string) (Value, error) {
		file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO would otherwise wait for a writer
		if err != nil {
			return Value{}, err
		}
		defer file.Close()
		content, err := io.ReadAll(io.LimitReader(file, mostSourceBytes))
		if err != nil {
			return Value{}, err
		}
		secret, err := extract(string(content), field)
		if err != nil {
			return Value{}, fmt.Errorf("%s: %w", path, err)
		}
		return Value{Secret: secret, Expires: time.Now()}, nil
	}
}

func (h Host) commandSource(e Entry, argv []string) Source {
	return func(ctx context.Context, _ string) (Value, error) {
		const noInput = ""
		argv := slices.Clone(argv)
		for i, arg := range argv {
			if strings.HasPrefix(arg, "~/") {
				argv[i] = h.Path(arg)
			}
		}
		output, err := h.Run(ctx, argv, noInput)
		if err != nil {
			return Value{}, err
		}
		if e.Field == "" { // password managers print notes after the first line
			output, _, _ = strings.Cut(strings.TrimSpace(output), "\n")
		}
		secret, err := extract(output, e.Field)
		if err != nil {
			return Value{}, fmt.Errorf("the output of %s: %w", argv[0], err)
		}
		return Value{Secret: secret, Expires: time.Now().Add(cmp.Or(e.Lifetime, defaultLifetime))}, nil
	}
}

func (h Host) gitSource(e Entry) Source {
	return func(ctx context.Context, _ string) (Value, error) {
		question := "protocol=https\nhost=" + strings.TrimSuffix(e.Hosts[0], ":443") + "\n"
		if e.Username != "" {
			question += "username=" + e.Username + "\n"
		}
		answer, err := h.Run(ctx, []string{"git", "credential", "fill"}, question+"\n")
		if err != nil {
			return Value{}, err
		}
		value := Value{Expires: time.Now().Add(cmp.Or(e.Lifetime, defaultLifetime))}
		for line := range strings.Lines(answer) {
			switch key, text, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "="); key {
			case "username":
				value.Username = text
			case "password":
				value.Secret = text
			case "password_expiry_utc":
				if seconds, err := strconv.ParseInt(text, 10, 64); err == nil && seconds < value.Expires.Unix() {
					value.Expires = time.Unix(seconds, 0)
				}
			}
		}
		return value, nil
	}
}

// extract returns the value in a text: all of it, or one field of it as JSON.
func extract(text, field string) (string, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if text == "" {
		return "", errors.New("it is empty")
	}
	if field == "" {
		return text, nil
	}
	var node any
	if json.Unmarshal([]byte(text), &node) != nil { // the decoder's error would quote the text
		return "", errors.New("it is not JSON")
	}
	for key := range strings.SplitSeq(field, ".") {
		object, _ := node.(map[string]any)
		node = object[key]
	}
	value, ok := node.(string)
	if !ok {
		return "", fmt.Errorf("it has no text at %s", field)
	}
	return value, nil
}

// checkSecret refuses what cannot go in a header.
func checkSecret(secret string) error {
	switch {
	case secret == "":
		return errors.New("the value is empty")
	case len(secret) > longestValue:
		return errors.New("the value is longer than 16 KiB")
	case strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return errors.New("the value has more than one line, or a control character")
	}
	return nil
}
