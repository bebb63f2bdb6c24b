package evaluator

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// The ways in which Evaluate fails, for errors.Is. The others are a *StatusError, and the errors of a context.
var (
	// ErrNoModel means that there was no model to ask.
	ErrNoModel = errors.New("no model is available")
	// ErrTooLong means that the command is too long to show to the model whole.
	ErrTooLong = errors.New("the command is too long to judge")
	// ErrUnreachable means that no answer came from the model's endpoint.
	ErrUnreachable = errors.New("cannot reach the model")
	// ErrDeclined means that the model, or its provider's filter, would not judge the command.
	ErrDeclined = errors.New("the model declined to judge the command")
	// ErrUnreadable means that the model answered, but with no usable verdict.
	ErrUnreadable = errors.New("the model gave no readable verdict")
)

// StatusError is an answer other than 200 from the model's endpoint.
type StatusError struct {
	Status  int
	Message string // the provider's own, without the key
	// RetryAfter is the pause that the endpoint asked for, or zero.
	RetryAfter time.Duration
	// Temporary is set if the same request may succeed later.
	Temporary bool
}

func (e *StatusError) Error() string {
	fix := "check the evaluator's url, model and key"
	switch {
	case e.Temporary && e.RetryAfter >= time.Second:
		fix = fmt.Sprintf("send the command again in %v", e.RetryAfter.Round(time.Second))
	case e.Temporary:
		fix = "send the command again later"
	}
	status := fmt.Sprint(e.Status)
	if name := http.StatusText(e.Status); name != "" {
		status += " " + name
	}
	return fmt.Sprintf("the model's endpoint answered %s %.300q; %s", status, e.Message, fix)
}
