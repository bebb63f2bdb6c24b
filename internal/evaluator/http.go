package evaluator

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

const (
	maxReply = 1 << 20
	// maxTokens is far above a verdict's needs; the Messages API requires a cap.
	maxTokens = 4096
)

// Endpoint is a model behind an HTTP API.
type Endpoint struct {
	// URL is the base, as the provider's own SDKs take it: with /v1 for OpenAI,
	// without for Anthropic. Empty means the provider's public API.
	URL   string
	Model string
	Key   string // may be empty when URL is set, for a local server
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type openAI struct{ *api }

// NewOpenAI returns a Model that speaks the Chat Completions API.
func NewOpenAI(e Endpoint) (Model, error) {
	a, err := newAPI(e, "https://api.openai.com/v1", "chat/completions")
	if err != nil {
		return nil, err
	}
	if e.Key != "" {
		a.header.Set("Authorization", "Bearer "+e.Key)
	}
	return &openAI{a}, nil
}

func (m *openAI) Complete(ctx context.Context, system, user string) (string, error) {
	var out struct {
		Choices []struct {
			Message struct {
				Content content `json:"content"`
				Refusal string  `json:"refusal"`
			} `json:"message"`
			FinishReason string `json:"finish_reason"`
		} `json:"choices"`
	}
	// No token cap or temperature: compatible servers and newer models disagree
	// on which of those fields they accept.
	err := m.post(ctx, map[string]any{"model": m.model, "messages": []message{{"system", system}, {"user", user}}}, &out)
	if err != nil {
		return "", err
	}
	if len(out.Choices) == 0 {
		return "", fmt.Errorf("%w: the reply has no choices", ErrUnreadable)
	}
	choice := out.Choices[0]
	answer := choice.Message.Content
	if answer.declined || choice.Message.Refusal != "" || choice.FinishReason == "content_filter" {
		return "", m.declined(cmp.Or(choice.Message.Refusal, answer.why, choice.FinishReason))
	}
	if choice.FinishReason == "length" {
		return "", fmt.Errorf("%w: it stopped early (%s)", ErrUnreadable, choice.FinishReason)
	}
	return m.scrub(answer.text), nil
}

type anthropic struct{ *api }

// NewAnthropic returns a Model that speaks the Messages API.
func NewAnthropic(e Endpoint) (Model, error) {
	a, err := newAPI(e, "https://api.anthropic.com", "v1/messages")
	if err != nil {
		return nil, err
	}
	a.header.Set("Anthropic-Version", "2023-06-01")
	if e.Key != "" {
		a.header.Set("X-Api-Key", e.Key)
	}
	return &anthropic{a}, nil
}

func (m *anthropic) Complete(ctx context.Context, system, user string) (string, error) {
	var out struct {
		Content    content `json:"content"`
		StopReason string  `json:"stop_reason"`
	}
	err := m.post(ctx, map[string]any{"model": m.model, "max_tokens": maxTokens, "system": system, "messages": []message{{"user", user}}}, &out)
	if err != nil {
		return "", err
	}
	switch out.StopReason {
	case "refusal":
		return "", m.declined(cmp.Or(out.Content.text, out.StopReason))
	case "max_tokens", "model_context_window_exceeded", "pause_turn":
		return "", fmt.Errorf("%w: it stopped early (%s)", ErrUnreadable, out.StopReason)
	}
	return m.scrub(out.Content.text), nil
}

// api is the HTTP exchange that both providers share.
type api struct {
	url, model, key string
	header          http.Header
	sleep           func(context.Context, time.Duration) error // between attempts
}

func newAPI(e Endpoint, publicURL, route string) (*api, error) {
	// The URL is left out of these errors in case it holds a credential.
	base, err := url.Parse(cmp.Or(e.URL, publicURL))
	switch {
	case err != nil || base.Host == "" || (base.Scheme != "https" && base.Scheme != "http") || base.User != nil:
		return nil, errors.New("evaluator url: give an http or https address with no user name or password")
	case base.Scheme == "http" && e.Key != "" && !isLoopback(base.Hostname()):
		return nil, errors.New("evaluator url: a key is sent over plain http only to loopback; use https")
	case e.Model == "":
		return nil, errors.New("evaluator model is not set: name one of the provider's models")
	case e.URL == "" && e.Key == "":
		return nil, errors.New("evaluator key is empty: set the variable that key_env names")
	case strings.ContainsFunc(e.Key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, errors.New("evaluator key has white space or other stray characters: check the variable that key_env names")
	}
	return &api{
		url: base.JoinPath(route).String(), model: e.Model, key: e.Key,
		header: http.Header{"Content-Type": {"application/json"}}, sleep: sleep,
	}, nil
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && addr.IsLoopback())
}

// scrub removes the key from text that a server may have echoed it into.
func (a *api) scrub(text string) string {
	if a.key == "" {
		return text
	}
	return strings.ReplaceAll(text, a.key, "[key]")
}

func (a *api) declined(why string) error {
	return fmt.Errorf("%w: %.300q", ErrDeclined, a.scrub(why))
}

// post sends in, again after a passing failure, and decodes the reply into out.
func (a *api) post(ctx context.Context, in, out any) error {
	payload, err := json.Marshal(in)
	if err != nil {
		return err
	}
	var body []byte
	err = retry(ctx, a.sleep, func() (err error) {
		body, err = a.exchange(ctx, payload)
		return err
	})
	if err != nil {
		return err
	}
	if json.Unmarshal(body, out) != nil {
		return fmt.Errorf("%w: the reply is not the provider's JSON; check the evaluator's url and provider", ErrUnreadable)
	}
	return nil
}

// exchange makes one request, and returns the body of a successful reply.
func (a *api) exchange(ctx context.Context, payload []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.url, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	req.Header = a.header.Clone()
	// A redirect would carry the key and the command somewhere the operator did not name.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if err != nil {
		return nil, a.unreachable(ctx, err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	switch {
	case resp.StatusCode != http.StatusOK:
		return nil, a.statusError(resp, body)
	case err != nil:
		return nil, a.unreachable(ctx, err)
	case len(body) > maxReply:
		return nil, fmt.Errorf("%w: the reply is over %d KiB; check the evaluator's url", ErrUnreadable, maxReply>>10)
	}
	return body, nil
}

// unreachable does not wrap cause: a transport error can quote what the server sent, and so the key.
func (a *api) unreachable(ctx context.Context, cause error) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if isUntrusted(cause) {
		return fmt.Errorf("%w: %w: %.300s", ErrUnreachable, errUntrusted, a.scrub(cause.Error()))
	}
	return fmt.Errorf("%w: %.300s", ErrUnreachable, a.scrub(cause.Error()))
}

func (a *api) statusError(resp *http.Response, body []byte) error {
	var failure struct {
		Error struct{ Message, Code string }
	}
	_ = json.Unmarshal(body, &failure) // the status alone will do
	return &StatusError{
		Status:     resp.StatusCode,
		Message:    a.scrub(failure.Error.Message),
		RetryAfter: retryAfter(resp.Header, time.Now()),
		Temporary:  isTemporary(resp.StatusCode, resp.Header, failure.Error.Code),
	}
}
