package hook

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"bulkhead/internal/engine"
)

// With no policy to be had, every call gets an answer, and none that needs a policy is let through.
func FuzzAnswer(f *testing.F) {
	f.Add(`{"tool_name": "apply_patch", "tool_input": {"command": "*** Add File: a"}}`)
	f.Add(`{"tool_name": "view_image", "tool_input": {"path": "a"}}`)
	f.Add(`{"tool_name": "Glob", "tool_input": {"pattern": "a/{b,../c}", "path": ["", {"path": 1}]}}`)
	f.Add(`{"tool_name": "task", "tool_input": {"prompt": "@@~/. @/, a@b.c"}}`)
	f.Add(`[`)
	f.Fuzz(func(t *testing.T, input string) {
		for name := range clients {
			asked := false
			h := Hook{Client: name, Configure: func(string) (engine.Config, error) {
				asked = true
				return engine.Config{}, errors.New("no policy")
			}}
			var out strings.Builder
			if err := h.Answer(strings.NewReader(input), &out); err != nil || !json.Valid([]byte(out.String())) || (asked && !strings.Contains(out.String(), `"deny"`)) {
				t.Errorf("%s: %v, %s", name, err, &out)
			}
		}
	})
}
