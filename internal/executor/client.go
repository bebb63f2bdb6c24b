package executor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/policy"
)

const (
	callTimeout = 15 * time.Second
	// maxAnswer has room for both streams at their largest, with some escaping.
	maxAnswer = 3 * MaxOutput
)

// Client calls an executor. Its errors are all *backends.Refusal, with the code not_found for an unknown execution.
// It never sends a request twice.
type Client struct {
	base, token string
	http        http.Client
}

// FromEnv returns the client that EXECUTOR_URL, or EXECUTOR_HOST and EXECUTOR_PORT, and EXECUTOR_TOKEN describe.
func FromEnv(getenv func(string) string) (*Client, error) {
	address := net.JoinHostPort(cmp.Or(strings.Trim(getenv("EXECUTOR_HOST"), "[]"), "127.0.0.1"), cmp.Or(getenv("EXECUTOR_PORT"), "4030"))
	return NewClient(cmp.Or(getenv("EXECUTOR_URL"), "http://"+address), getenv("EXECUTOR_TOKEN"))
}

// NewClient returns a client for the executor at a URL. It makes no request yet.
func NewClient(address, token string) (*Client, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || u.User != nil || u.RawQuery+u.Fragment != "" {
		return nil, backends.Refuse("bad_executor", "write it as https://HOST:PORT, with the token in EXECUTOR_TOKEN", "the executor's address is not a plain HTTP URL")
	}
	if u.Scheme == "http" && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback() {
		return nil, backends.Refuse("bad_executor", "use https, or a tunnel to a loopback port", "%s would carry the token and commands over the network in the clear", u)
	}
	c := &Client{base: strings.TrimRight(u.String(), "/"), token: strings.TrimSpace(token)}
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c, nil
}

// URL returns the executor's address.
func (c *Client) URL() string { return c.base }

// Start starts a command, and returns at once.
func (c *Client) Start(ctx context.Context, request Request) (State, error) {
	return c.stateOf(ctx, http.MethodPost, "/v1/exec", request)
}

// Get returns an execution as it stands.
func (c *Client) Get(ctx context.Context, id string) (State, error) {
	return c.stateOf(ctx, http.MethodGet, pathOf(id), nil)
}

// Outputs returns an execution's output so far.
func (c *Client) Outputs(ctx context.Context, id string) (outputs Outputs, err error) {
	err = c.call(ctx, http.MethodGet, pathOf(id)+"/outputs", nil, &outputs)
	return outputs, err
}

// Kill signals an execution.
func (c *Client) Kill(ctx context.Context, id string, request Kill) (killed Killed, err error) {
	err = c.call(ctx, http.MethodPost, pathOf(id)+"/kill", request, &killed)
	return killed, err
}

// Events returns an execution's server-sent events as they come, until it ends or ctx does. The caller closes them.
func (c *Client) Events(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.open(ctx, http.MethodGet, pathOf(id)+"/sse", nil)
}

func pathOf(id string) string { return "/v1/exec/" + url.PathEscape(id) }

// stateOf returns a state that always has a receipt. Nothing here saw the command run, so the receipt names the address
// that was asked, whatever the executor calls itself.
func (c *Client) stateOf(ctx context.Context, method, path string, body any) (state State, err error) {
	if err := c.call(ctx, method, path, body, &state); err != nil {
		return State{}, err
	}
	if state.ExecutionID == "" || state.Status == "" {
		return State{}, c.unreadable("it has no execution_id or status")
	}
	if state.Receipt == nil {
		state.Receipt = bareReceipt(state)
	}
	state.Receipt.AttestedBy = c.base
	return state, nil
}

// bareReceipt is for an executor other than Bulkhead.
func bareReceipt(state State) *backends.Receipt {
	r := &backends.Receipt{Version: backends.ReceiptVersion, ID: state.ExecutionID, Backend: "remote", Command: state.Command, Started: state.CreatedAt,
		Enforced: map[policy.Guarantee]string{}, Missing: map[policy.Guarantee]string{}, Outcome: backends.Outcome{Status: "running"}}
	for _, g := range policy.Guarantees() {
		r.Missing[g] = "the executor gave no receipt"
	}
	if state.Status == Completed || state.Status == Failed {
		r.Ended, r.Outcome = state.UpdatedAt, backends.Outcome{Status: "exited", ExitCode: state.ExitCode}
	}
	return r
}

func (c *Client) call(ctx context.Context, method, path string, body, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stream, err := c.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := json.NewDecoder(io.LimitReader(stream, maxAnswer)).Decode(answer); err != nil {
		return c.unreadable(err.Error())
	}
	return nil
}

func (c *Client) unreadable(why string) error {
	return backends.Refuse("executor_failed", "check that the address is an executor's", "the answer from %s cannot be read: %s", c.base, why)
}

func (c *Client) open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var data bytes.Buffer
	if body != nil {
		encoder := json.NewEncoder(&data)
		encoder.SetEscapeHTML(false) // commands are full of < > &, and the limit is small
		if err := encoder.Encode(body); err != nil {
			return nil, backends.Refuse("bad_argument", "correct it", "the request cannot be encoded: %v", err)
		} else if data.Len() > MaxRequest {
			return nil, errTooLarge()
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, &data)
	if err != nil {
		return nil, backends.Refuse("bad_executor", "correct the executor's address", "%v", err)
	}
	request.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, backends.Refuse("executor_unreachable", "check that `bulkhead serve --http ADDR --executor` is running there, and whether the command took effect before sending it again",
			"the executor gave no answer: %v", err)
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	var f failure
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&f) // a proxy's page is no JSON, and the status says enough
	switch response.StatusCode {
	case http.StatusUnauthorized:
		f.Code, f.Fix = "executor_unauthorized", "set EXECUTOR_TOKEN to the executor's token"
	case http.StatusNotFound:
		f.Code = "not_found"
	}
	return nil, backends.Refuse(fmt.Sprintf("%.64s", cmp.Or(f.Code, "executor_failed")), fmt.Sprintf("%.2000s", cmp.Or(f.Fix, "see the executor's log")),
		"the executor at %s answered %d: %.4000s", c.base, response.StatusCode, cmp.Or(f.Error, http.StatusText(response.StatusCode)))
}
