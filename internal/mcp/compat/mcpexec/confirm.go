package mcpexec

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/engine"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/policy"
)

// action is what a tool does with a request that may need confirming. A *authorize.Suspended must come back as its error.
type action func(context.Context, *mcp.Call, engine.Request) (string, error)

// confirmation is an action that waits for confirm_command. It is attached to its question in the engine's table, which
// binds it to the command, the directory and the policy, lets it be used once, and lets it expire.
type confirmation struct {
	request engine.Request
	act     action
}

// confirmationID names a question in the original's form. The same command sent twice is one question, with one id.
func confirmationID(question authorize.Question) string {
	return fmt.Sprintf("confirm_%d_%s", question.Opened.UnixMilli(), strings.ToLower(question.Ref[:9]))
}

// held is how a question that is the client's to answer comes back through the engine.
type held struct{ *authorize.Suspended }

func (h held) Unwrap() error { return h.Suspended }

// guarded does an action, or else holds it for confirm_command and says so.
func (s *server) guarded(ctx context.Context, call *mcp.Call, request engine.Request, act action) (string, error) {
	const nothingConfirmed = ""
	text, _, err := s.attempt(ctx, call, confirmation{request: request, act: act}, nothingConfirmed)
	return text, err
}

// attempt is guarded for a client that has just confirmed the question with this Ref.
func (s *server) attempt(ctx context.Context, call *mcp.Call, c confirmation, confirmed string) (text string, isHeld bool, err error) {
	asking := c.request
	asking.Caller = call.Caller(ctx)
	asking.Caller.Ask = s.askWhoMayAnswer(c.request, asking.Caller.Ask, confirmed)
	text, err = c.act(ctx, call, asking)
	h, isHeld := errors.AsType[held](err)
	if !isHeld {
		return text, false, err
	}
	question := h.Question
	c.request.Cwd = question.Dir // a cd in the meantime does not move it
	s.questions.Attach(question.Ref, c)
	log(logging.Notice, "security-validator", "a command waits for confirmation", "confirmationId", confirmationID(question), "riskLevel", question.Risk)

	d := s.document()
	d.heading(2, "⚠️ Confirmation Required")
	d.field("Command", d.code(c.request.Text()))
	d.field("Risk Level", question.Risk)
	d.field("Reason", question.Reason)
	d.field("Confirmation ID", d.code(confirmationID(question)))
	d.field("Expires", compat.Time(question.Expires))
	d.paragraph("Command requires confirmation, so nothing ran. To run it, call confirm_command with this id.")
	return d.String(), true, nil
}

// askWhoMayAnswer leaves to the client the questions that only this set's settings raise. What the operator's profile or
// the evaluator wants approved goes to a person regardless.
func (s *server) askWhoMayAnswer(request engine.Request, person authorize.Ask, confirmed string) authorize.Ask {
	return func(ctx context.Context, question authorize.Question) (authorize.Answer, error) {
		operators := policy.Rules{Level: s.operator.Level, Confirm: s.operator.Confirm, Ask: s.engine.Policy().Rules.Ask}
		needsPerson := s.engine.Demands(operators, request, question.Request)
		switch {
		case needsPerson && person != nil:
			return person(ctx, question)
		case needsPerson:
			return authorize.Answer{}, fmt.Errorf(
				"this needs a person's approval (%s), for which confirm_command cannot stand in, and there is nobody to ask", question.Reason)
		case question.Ref == confirmed:
			return authorize.Answer{Approved: true, Via: "client"}, nil
		}
		return authorize.Answer{}, held{&authorize.Suspended{Question: question}}
	}
}

// pending returns the questions that wait for confirm_command, oldest first.
func (s *server) pending() []authorize.Attached {
	return slices.DeleteFunc(s.questions.Attachments(), func(a authorize.Attached) bool {
		_, ours := a.Value.(confirmation)
		return !ours
	})
}

// takeConfirmation finds a confirmation once.
func (s *server) takeConfirmation(id string) (c confirmation, ref string, found bool) {
	for _, waiting := range s.pending() {
		if confirmationID(waiting.Question) == id {
			c, found = s.questions.Detach(waiting.Ref).(confirmation)
			return c, waiting.Ref, found
		}
	}
	return confirmation{}, "", false
}

func (s *server) addConfirmationTools() {
	add(s, "get_pending_confirmations", looks, "List the commands that wait for confirm_command.", s.listConfirmations)
	add(s, "confirm_command", runs, "Run a command that was held for confirmation. An id works once, within five minutes.", s.confirm)
}

func (s *server) listConfirmations(context.Context, *mcp.Call, none) (any, error) {
	list := mapped(s.pending(), func(waiting authorize.Attached) object {
		return object{
			"id":        confirmationID(waiting.Question),
			"command":   waiting.Value.(confirmation).request.Text(),
			"riskLevel": waiting.Risk,
			"reason":    waiting.Reason,
			"timestamp": compat.Time(waiting.Opened),
			"expiresAt": compat.Time(waiting.Expires),
		}
	})
	return object{"pendingConfirmations": list, "count": len(list)}, nil
}

func (s *server) confirm(ctx context.Context, call *mcp.Call, a struct {
	ID string `json:"confirmationId" required:"true"`
}) (any, error) {
	c, ref, found := s.takeConfirmation(a.ID)
	if !found {
		const message = "Confirmation not found or expired. An id works once; send the command again."
		return object{"success": false, "message": message, "confirmationId": a.ID}, nil
	}
	text, heldAgain, err := s.attempt(ctx, call, c, ref)
	message := "Confirmed: " + audit.Clip(c.request.Text(), 1000)
	if heldAgain {
		message = "The policy has changed since the command was held, so it needs a new confirmation."
	}
	return object{"success": !heldAgain, "message": message, "confirmationId": a.ID, "result": text}, err
}
