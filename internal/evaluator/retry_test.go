package evaluator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

func answering(status int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
	}
}

// flaky evaluates a command against a server that first fails with each handler in turn, and then allows it.
func (p provider) flaky(t *testing.T, failures ...http.HandlerFunc) (result Result, pauses []time.Duration, err error) {
	var requests atomic.Int32
	e := p.serve(t, func(w http.ResponseWriter, r *http.Request) {
		if n := int(requests.Add(1)); n <= len(failures) {
			failures[n-1](w, r)
			return
		}
		fmt.Fprintf(w, p.envelope, allowed, p.finished)
	})
	e.Timeout = 10 * time.Minute
	apiOf(e.Model).sleep = func(_ context.Context, pause time.Duration) error {
		pauses = append(pauses, pause)
		return nil
	}
	result, err = e.Evaluate(t.Context(), Input{Command: "make"})
	return result, pauses, err
}

func TestPassingFailuresAreRetried(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		dropped := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
		for i, failure := range []http.HandlerFunc{answering(408), answering(429), answering(500), answering(503), answering(529), dropped} {
			got, pauses, err := p.flaky(t, failure, failure, failure)
			if err != nil || got.Verdict != Allow || len(pauses) != 3 || !slices.IsSorted(pauses) || pauses[0] <= 0 {
				t.Errorf("failure %d: got %+v, %v, after pauses of %v", i, got, err, pauses)
			}
		}
		_, pauses, err := p.flaky(t, answering(429, "Retry-After", "7"), answering(529, "Retry-After-Ms", "20"))
		if err != nil || !slices.Equal(pauses, []time.Duration{7 * time.Second, 20 * time.Millisecond}) {
			t.Errorf("with Retry-After: %v, after pauses of %v", err, pauses)
		}
	})
}

func TestRetriesEndInARefusal(t *testing.T) {
	noQuota := func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(429)
		fmt.Fprint(w, `{"error":{"code":"insufficient_quota"}}`)
	}
	eachProvider(t, func(t *testing.T, p provider) {
		for name, c := range map[string]struct {
			failure http.HandlerFunc
			pauses  int
		}{
			"always overloaded":        {answering(529), maxAttempts - 1},
			"a bad key":                {answering(401), 0},
			"a bad request":            {answering(400, "Retry-After", "1"), 0},
			"no quota":                 {noQuota, 0},
			"told not to":              {answering(500, "X-Should-Retry", "false"), 0},
			"a pause past the timeout": {answering(429, "Retry-After", "3600"), 0},
		} {
			got, pauses, err := p.flaky(t, slices.Repeat([]http.HandlerFunc{c.failure}, maxAttempts)...)
			if _, ok := errors.AsType[*StatusError](err); !ok || got.Verdict != "" || len(pauses) != c.pauses {
				t.Errorf("%s: got %+v, %v, after pauses of %v", name, got, err, pauses)
			}
		}
	})
}

func TestCancellingEndsAPause(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	err := retry(ctx, sleep, func() error {
		cancel()
		return &StatusError{Status: 429, Temporary: true, RetryAfter: time.Hour}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"2": 2 * time.Second, "0.5": time.Second / 2, "Thu, 01 Jan 2026 00:00:09 GMT": 9 * time.Second, "1e300": longestPause,
		"": 0, "-1": 0, "NaN": 0, "soon": 0, "Wed, 31 Dec 2025 00:00:00 GMT": 0,
	} {
		if got := retryAfter(http.Header{"Retry-After": {value}}, now); got != want {
			t.Errorf("%q: got %v, want %v", value, got, want)
		}
	}
}
