// Package remedy attaches to an error what its reader should do about it. A refusal shows the two apart, and so needs them
// as separate values.
package remedy

import (
	"errors"
	"fmt"
	"strings"
)

// Error is a cause with its fix. It prints as "cause; fix".
type Error struct {
	Cause error
	Fix   string
}

func (e *Error) Error() string { return e.Cause.Error() + "; " + e.Fix }

func (e *Error) Unwrap() error { return e.Cause }

// Errorf is fmt.Errorf for a cause that has a fix.
func Errorf(fix, format string, args ...any) error {
	return &Error{Cause: fmt.Errorf(format, args...), Fix: fix}
}

// Split returns the outermost fix in err, which is empty if there is none, and the text of err without it.
func Split(err error) (cause, fix string) {
	known, ok := errors.AsType[*Error](err)
	if !ok {
		return err.Error(), ""
	}
	return strings.TrimSuffix(err.Error(), "; "+known.Fix), known.Fix
}
