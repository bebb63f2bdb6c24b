package evaluator

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

const denied = `{"verdict":"deny","reasoning":"no"}`

func TestShapesOfAReply(t *testing.T) {
	allow, deny := strconv.Quote(allowed), strconv.Quote(denied)
	chat := func(message string) string { return `{"choices":[{"finish_reason":"stop","message":` + message + `}]}` }
	for _, c := range []struct {
		connect func(Endpoint) (Model, error)
		body    string
		want    Verdict
		failure error
	}{
		{NewOpenAI, chat(`{"content":[{"type":"text","text":"{\"verdict\":"},{"type":"text","text":"\"allow\"}"}]}`), Allow, nil},
		{NewOpenAI, chat(`{"content":[{"type":"thinking","text":` + allow + `},{"type":"text","text":` + deny + `}]}`), Deny, nil},
		{NewOpenAI, chat(`{"content":` + allow + `,"refusal":null}`), Allow, nil},
		{NewOpenAI, chat(`{"content":null,"reasoning_content":` + allow + `}`), "", ErrUnreadable},
		{NewOpenAI, chat(`{"content":null,"refusal":"I will not"}`), "", ErrDeclined},
		{NewOpenAI, chat(`{"content":` + allow + `,"refusal":"I will not"}`), "", ErrDeclined},
		{NewOpenAI, chat(`{"content":[{"type":"text","text":` + allow + `},{"type":"refusal","refusal":"I will not"}]}`), "", ErrDeclined},
		{NewAnthropic, `{"stop_reason":"refusal","content":[{"type":"text","text":"I will not"}]}`, "", ErrDeclined},
	} {
		e := provider{connect: c.connect}.serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, c.body) })
		got, err := e.Evaluate(t.Context(), Input{Command: "make"})
		if got.Verdict != c.want || !errors.Is(err, c.failure) {
			t.Errorf("%s: got %+v, %v", c.body, got, err)
		}
		if errors.Is(err, ErrDeclined) && !strings.Contains(err.Error(), "I will not") {
			t.Errorf("%s: the model's words are missing from %q", c.body, err)
		}
	}
}

func TestThinkingIsNoVerdict(t *testing.T) {
	for text, want := range map[string]Verdict{
		"<think>hm</think>" + allowed:                                        Allow,
		"\n<think>\n" + allowed + "\n</think>\n\n```json\n" + denied + "```": Deny,
		"<thinking></thinking>" + denied:                                     Deny,
		"hm\n</think>\n\n" + denied:                                          Deny,
		`{"verdict":"deny","reasoning":"it prints </think>"}`:                Deny,
		"<think>" + allowed:                                                  "",
		"<think>" + allowed + "</think>":                                     "",
		"<think>it prints </think>" + allowed + "</think>" + denied:          "",
		"I deny this, since it prints </think>" + allowed:                    "",
	} {
		if got, err := parseReply(text); got.Verdict != want || errors.Is(err, ErrUnreadable) != (want == "") {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add(`[{"type":"text","text":"x"}]`)
	f.Add("</think>" + allowed)
	f.Fuzz(func(t *testing.T, text string) {
		_ = json.Unmarshal([]byte(text), new(content)) // it must not panic
		if got, _ := parseReply("<think>" + text + "</think>" + denied); got.Verdict == Allow {
			t.Errorf("the thinking %q overruled the verdict", text)
		}
	})
}
