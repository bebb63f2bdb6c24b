package remedy

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestASemicolonInANameDoesNotMoveTheFix(t *testing.T) {
	err := fmt.Errorf("image: %w", Errorf("grant /a; b", "open /a; b: %w", fs.ErrNotExist))
	if cause, fix := Split(err); cause != "image: open /a; b: file does not exist" || fix != "grant /a; b" {
		t.Errorf("got %q and %q", cause, fix)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		t.Error("the cause is lost")
	}
	if cause, fix := Split(errors.New("open /a; b")); cause != "open /a; b" || fix != "" {
		t.Errorf("with no fix: got %q and %q", cause, fix)
	}
}
