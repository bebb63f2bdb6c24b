package evaluator

import (
	"encoding/json"
	"strings"
)

// content is the content of a model's message, which comes as a string or as an array of parts.
type content struct {
	text     string
	declined bool
	why      string // the model's words, if it declined
}

// UnmarshalJSON keeps only the text and refusals. The model's reasoning is no verdict, and may quote one from the command.
func (c *content) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &c.text) == nil { // null too
		return nil
	}
	var parts []struct{ Type, Text, Refusal string }
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	var text strings.Builder
	for _, part := range parts {
		switch part.Type {
		case "text", "output_text":
			text.WriteString(part.Text)
		case "refusal":
			c.declined = true
			c.why = part.Refusal
		}
	}
	c.text = text.String()
	return nil
}

// afterThinking returns what follows the reasoning that some models put before their answer.
//
// The reasoning may quote a command that holds a closing tag and a verdict. So the answer is all that follows the first
// closing tag: if that one was quoted, the model's own comes later, and makes the answer unreadable.
func afterThinking(reply string) string {
	for _, tag := range []string{"think>", "thinking>"} {
		if strings.HasPrefix(reply, "<"+tag) {
			_, answer, _ := strings.Cut(reply, "</"+tag)
			return strings.TrimSpace(answer)
		}
	}
	// Some chat templates put the opening tag in the prompt. Only a tag on a line of its own counts then, which no
	// quotation of the command can be, since the prompt has its newlines escaped.
	if _, answer, found := strings.Cut("\n"+reply, "\n</think>\n"); found {
		return strings.TrimSpace(answer)
	}
	return reply
}
