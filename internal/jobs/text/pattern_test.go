package text

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestACostlySearchEndsWithItsContext(t *testing.T) {
	pattern, err := CompilePattern("x" + strings.Repeat(".{0,1000}", 9) + "[0-9]")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	// Run to its end, this would take hours.
	if at, err := pattern.Index(ctx, strings.Repeat("x", 32<<20)); at != -1 || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %d, %v", at, err)
	}
}

func TestALongTextIsSearchedToItsEnd(t *testing.T) {
	pattern, _ := CompilePattern(`[a-z]{20}\d$`)
	if at, err := pattern.Index(t.Context(), strings.Repeat("-", 200<<10)+strings.Repeat("x", 20)+"7\n"); at != 200<<10 || err != nil {
		t.Errorf("got %d, %v", at, err)
	}
}

func TestHugePatternsAreRefused(t *testing.T) {
	for expression, want := range map[string]string{
		strings.Repeat("a|", 1<<20):     "16 KiB",
		strings.Repeat(".{0,1000}", 20): "repetitions",
		"(":                             "not an RE2 regex",
	} {
		if _, err := CompilePattern(expression); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", expression, err, want)
		}
	}
}

// The short cuts must never change what matches.
func FuzzPattern(f *testing.F) {
	for _, expression := range []string{"error:", "(?i)ERROR", ".{0,9}error:", "(ab)+c|d", "^b$", "a(bc)?d", "\uFFFD", "x*"} {
		f.Add(expression, "an error: ad\nb\n\xff")
	}
	f.Fuzz(func(t *testing.T, expression, s string) {
		pattern, err := CompilePattern(expression)
		if err != nil {
			return
		}
		want := regexp.MustCompile("(?m)" + expression).MatchString(s)
		if got, err := pattern.Index(t.Context(), s); (got >= 0) != want || err != nil {
			t.Errorf("%q in %q: got %d, %v, want a match: %t", expression, s, got, err, want)
		}
	})
}
