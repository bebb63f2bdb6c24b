package evaluator

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const (
	maxAttempts = 4
	// firstPause doubles with each attempt.
	firstPause = 500 * time.Millisecond
	// longestPause keeps an absurd Retry-After from overflowing a Duration.
	longestPause = 24 * time.Hour
)

// retry calls attempt until it succeeds, fails for good, or another try could not begin before the context's deadline.
// sleep waits between tries.
func retry(ctx context.Context, sleep func(context.Context, time.Duration) error, attempt func() error) error {
	for failures := 1; ; failures++ {
		err := attempt()
		pause, again := pauseAfter(err, failures)
		if deadline, ok := ctx.Deadline(); !again || ok && time.Until(deadline) <= pause {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// pauseAfter says whether to try again after the latest of some failures, and when.
func pauseAfter(err error, failures int) (pause time.Duration, again bool) {
	if failures >= maxAttempts {
		return 0, false
	}
	// The jitter keeps calls that failed together from returning together.
	backoff := firstPause << (failures - 1)
	backoff -= rand.N(backoff / 4)
	if status, ok := errors.AsType[*StatusError](err); ok {
		if status.RetryAfter > 0 {
			return status.RetryAfter, status.Temporary
		}
		return backoff, status.Temporary
	}
	return backoff, errors.Is(err, ErrUnreachable) && !errors.Is(err, errUntrusted)
}

// errUntrusted marks the one failure to connect that waiting does not mend.
var errUntrusted = errors.New("its certificate is not trusted")

func isUntrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// isTemporary goes by the status, unless the provider says outright. errorCode is from the reply's body.
func isTemporary(status int, header http.Header, errorCode string) bool {
	if stated, err := strconv.ParseBool(header.Get("X-Should-Retry")); err == nil {
		return stated
	}
	switch status {
	case http.StatusTooManyRequests:
		return errorCode != "insufficient_quota" // OpenAI's word for an empty account
	case http.StatusRequestTimeout, http.StatusConflict:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false
	}
	return status >= http.StatusInternalServerError
}

// retryAfter reads the pause that a reply asks for: in milliseconds, in seconds or as a date. It returns 0 for none.
func retryAfter(header http.Header, now time.Time) time.Duration {
	if milliseconds, err := strconv.ParseFloat(header.Get("Retry-After-Ms"), 64); err == nil && milliseconds > 0 {
		return time.Duration(min(milliseconds*float64(time.Millisecond), float64(longestPause)))
	}
	if seconds, err := strconv.ParseFloat(header.Get("Retry-After"), 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds*float64(time.Second), float64(longestPause)))
	}
	if at, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return min(max(0, at.Sub(now)), longestPause)
	}
	return 0
}
