package mcp

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"bulkhead/internal/authorize"
)

// questionKey names the question among a stateless call's requests for input.
const questionKey = "approval"

// showsForms reports whether a client takes a form. One that names no mode does; one that names only URLs does not.
func showsForms(offers protocol.ClientCapabilities) bool {
	modes := offers.Elicitation
	return modes != nil && (modes.Form != nil || modes.URL == nil)
}

func form(question authorize.Question) protocol.ElicitationParams {
	properties := map[string]any{
		"confirmed": map[string]any{"type": "boolean", "title": "Allow it", "default": false},
		"reason":    map[string]any{"type": "string", "title": "Comment"},
	}
	if question.Kind == authorize.KindHost {
		properties["always"] = map[string]any{"type": "boolean", "title": "Until the server ends, not just once", "default": false}
	}
	return protocol.ElicitationParams{
		Message:         headline(question.Request) + "\n" + question.Prompt(),
		RequestedSchema: map[string]any{"type": "object", "properties": properties, "required": []string{"confirmed"}},
	}
}

// headline puts what is asked on one line, since some clients show no more. A line break or a control character is
// escaped, so that the rest of a command cannot hide, and a command that is cut says so before it starts.
func headline(question authorize.Request) string {
	const mostCharacters = 300
	shown := brief(question.Subject, mostCharacters)
	var line strings.Builder
	line.WriteString("Allow this " + question.Kind)
	if shown != question.Subject {
		fmt.Fprintf(&line, ", of %d bytes in all", len(question.Subject))
	}
	line.WriteString("? ")
	for _, character := range shown {
		if strconv.IsPrint(character) {
			line.WriteRune(character)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(character), "'"))
		}
	}
	return line.String()
}

// quickestPerson is less than anyone takes to read a question and decline it.
const quickestPerson = 500 * time.Millisecond

// answerOf reads the reply to a question that was sent at some time. A client that runs with no terminal declines by itself.
func answerOf(result *protocol.ElicitationResult, asked time.Time) (authorize.Answer, error) {
	accepted := result.Action == protocol.ElicitationResponseActionAccept
	if !accepted && time.Since(asked) < quickestPerson {
		return authorize.Answer{}, authorize.ErrDeclinedUnseen
	}
	content, _ := result.Content.(map[string]any)
	return authorize.Answer{Approved: accepted && content["confirmed"] == true, Lasting: content["always"] == true, Via: "elicitation"}, nil
}

// askBefore asks a client of the handshake revisions whether the call may go on.
func (e *exchange) askBefore(ctx context.Context, question authorize.Question) (authorize.Answer, error) {
	var result protocol.ElicitationResult
	asked := time.Now()
	if err := e.ask(ctx, protocol.MethodElicitationCreate, form(question), &result); err != nil {
		return authorize.Answer{}, err
	}
	return answerOf(&result, asked)
}

// askMeanwhile asks such a client on behalf of a job, which may be long after its call has returned.
func askMeanwhile(c *client, related *stream) authorize.Ask {
	return func(ctx context.Context, question authorize.Question) (authorize.Answer, error) {
		var result protocol.ElicitationResult
		asked := time.Now()
		if err := c.ask(ctx, related, protocol.MethodElicitationCreate, form(question), &result); err != nil {
			return authorize.Answer{}, err
		}
		return answerOf(&result, asked)
	}
}

// askByRetry asks a stateless client, which sends the call again with the answer. An answer counts only if it comes with
// the secret of this very question, so it can be neither sent ahead nor used twice.
func (c *Call) askByRetry(_ context.Context, question authorize.Question) (authorize.Answer, error) {
	result := server.ElicitationResponse(c.request.Params.InputResponses, questionKey)
	if result != nil && c.request.Params.RequestState == question.ID {
		return answerOf(result, question.Opened)
	}
	return authorize.Answer{}, &authorize.Suspended{Question: question}
}

func askFirst(question authorize.Question) *Result {
	return server.NewInputRequestBuilder(question.ID).Elicit(questionKey, form(question)).ToolResult()
}
