package backends

import (
	"errors"
	"fmt"
)

// Refuse returns a refusal with a stable code, the fix, and a message that is formatted as by fmt.Sprintf.
func Refuse(code, fix, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...), Fix: fix}
}

// AsRefusal gives any error the shape in which it is reported to a caller.
func AsRefusal(err error) *Refusal {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal
	}
	return &Refusal{Code: "failed", Message: err.Error(), Fix: "run `bulkhead doctor` with the same flags"}
}
