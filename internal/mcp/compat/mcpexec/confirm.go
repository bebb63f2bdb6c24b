package mcpexec

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/approval"
	"bulkhead/internal/audit"
	"bulkhead/internal/engine"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/policy"
)

// action is what a tool does with a request that may need confirming. A *engine.Suspended must come back as its error.
type action func(context.Context, *mcp.Call, engine.Request) (string, error)

// confirmation is an action that waits for confirm_command. The question itself is the engine's, which binds it to the
// command, the directory and the policy, and lets it be used once.
type confirmation struct {
	id       string
	question approval.Pending
	request  engine.Request
	act      action
}

// held is how a question that is the client's to answer comes back through the engine.
type held struct{ *engine.Suspended }

func (h held) Unwrap() error { return h.Suspended }

// guarded does an action, or else holds it for confirm_command and says so. confirmed is the question, if any, that the
// client has just confirmed. What the operator's profile or the evaluator wants approved goes to a person regardless.
func (s *server) guarded(ctx context.Context, call *mcp.Call, request engine.Request, confirmed string, act action) (text string, isHeld bool, err error) {
	asking := request
	asking.Caller = call.Caller(ctx)
	person := asking.Caller.Ask
	asking.Caller.Ask = func(ctx context.Context, question approval.Pending) (engine.Answer, error) {
		operators := policy.Rules{Level: s.operator.Level, Confirm: s.operator.Confirm, Ask: s.engine.Policy().Rules.Ask}
		switch demanded := s.engine.Demands(operators, request, question.Request); {
		case demanded && person != nil:
			return person(ctx, question)
		case demanded:
			return engine.Answer{}, fmt.Errorf("this needs a person's approval (%s), for which confirm_command cannot stand in, and there is nobody to ask", question.Reason)
		case question.Ref == confirmed:
			return engine.Answer{Approved: true, Via: "client"}, nil
		}
		return engine.Answer{}, held{&engine.Suspended{Question: question}}
	}
	text, err = act(ctx, call, asking)
	h, isHeld := errors.AsType[held](err)
	if !isHeld {
		return text, false, err
	}
	request.Cwd = h.Question.Dir // a cd in the meantime does not move it
	c := s.hold(&confirmation{question: h.Question, request: request, act: act})
	log(logging.Notice, "security-validator", "a command waits for confirmation", "confirmationId", c.id, "riskLevel", c.question.Risk)
	d := s.document()
	d.heading(2, "⚠️ Confirmation Required")
	d.field("Command", d.code(request.Text()))
	d.field("Risk Level", c.question.Risk)
	d.field("Reason", c.question.Reason)
	d.field("Confirmation ID", d.code(c.id))
	d.field("Expires", compat.Time(c.question.Expires))
	d.paragraph("Command requires confirmation, so nothing ran. To run it, call confirm_command with this id.")
	return d.String(), true, nil
}

// hold lists a confirmation. The same command sent twice is one question, and keeps its id.
func (s *server) hold(c *confirmation) *confirmation {
	s.pending() // drops those that have expired, so that the engine's bound on questions holds here too
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.confirmations, func(old *confirmation) bool { return old.question.Ref == c.question.Ref }); i >= 0 {
		c.id, s.confirmations[i] = s.confirmations[i].id, c
		return c
	}
	c.id = fmt.Sprintf("confirm_%d_%s", c.question.Opened.UnixMilli(), strings.ToLower(rand.Text()[:9]))
	s.confirmations = append(s.confirmations, c)
	return c
}

// pending returns the confirmations that have not expired.
func (s *server) pending() []*confirmation {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirmations = slices.DeleteFunc(s.confirmations, func(c *confirmation) bool { return time.Now().After(c.question.Expires) })
	return slices.Clone(s.confirmations)
}

func (s *server) takeConfirmation(id string) *confirmation {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.confirmations, func(c *confirmation) bool { return c.id == id && time.Now().Before(c.question.Expires) })
	if i < 0 {
		return nil
	}
	c := s.confirmations[i]
	s.confirmations = slices.Delete(s.confirmations, i, i+1)
	return c
}

func (s *server) addConfirmationTools() {
	add(s, "get_pending_confirmations", looks, "List the commands that wait for confirm_command.", func(context.Context, *mcp.Call, none) (any, error) {
		list := []object{}
		for _, c := range s.pending() {
			list = append(list, object{"id": c.id, "command": c.request.Text(), "riskLevel": c.question.Risk, "reason": c.question.Reason,
				"timestamp": compat.Time(c.question.Opened), "expiresAt": compat.Time(c.question.Expires)})
		}
		return object{"pendingConfirmations": list, "count": len(list)}, nil
	})
	add(s, "confirm_command", runs, "Run a command that was held for confirmation. An id works once, within five minutes.", s.confirm)
}

func (s *server) confirm(ctx context.Context, call *mcp.Call, a struct {
	ID string `json:"confirmationId" required:"true"`
}) (any, error) {
	c := s.takeConfirmation(a.ID)
	if c == nil {
		return object{"success": false, "message": "Confirmation not found or expired. An id works once; send the command again.", "confirmationId": a.ID}, nil
	}
	text, heldAgain, err := s.guarded(ctx, call, c.request, c.question.Ref, c.act)
	message := "Confirmed: " + audit.Clip(c.request.Text(), 1000)
	if heldAgain {
		message = "The policy has changed since the command was held, so it needs a new confirmation."
	}
	return object{"success": !heldAgain, "message": message, "confirmationId": a.ID, "result": text}, err
}
