package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead/internal/authorize"
	"bulkhead/internal/operator"
)

func approveCommand() *cobra.Command {
	decision := operator.Decision{Approved: true}
	cmd := &cobra.Command{
		Use: "approve [flags] [ID]", Short: "Let a command or a connection that waits for a person go ahead", Args: cobra.MaximumNArgs(1),
		Long: "Approve a question that `bulkhead status` lists. With no ID, this shows the question and asks first, if it has a terminal.",
	}
	cmd.Flags().BoolVar(&decision.Lasting, "always", false, "for a host: until the server ends, not just once")
	flags := addServerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return decide(cmd.Context(), flags, args, decision) }
	return cmd
}

func refuseCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "refuse [flags] [ID]", Short: "Refuse a command or a connection that waits for a person", Args: cobra.MaximumNArgs(1)}
	flags := addServerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return decide(cmd.Context(), flags, args, operator.Decision{})
	}
	return cmd
}

// openQuestion is a question, with the server that asks it.
type openQuestion struct {
	authorize.Question
	server operator.Server
}

func decide(ctx context.Context, flags *serverFlags, args []string, decision operator.Decision) error {
	running, err := flags.find(ctx)
	if err != nil {
		return err
	}
	var question openQuestion
	if len(args) > 0 {
		question, err = questionNamed(running, args[0])
	} else {
		question, err = questionMeant(running)
	}
	if err != nil {
		return err
	}
	if decision.Lasting && question.Kind != authorize.KindHost {
		return fmt.Errorf("a %s can be approved only once; leave --always out", question.Kind)
	}
	// Without an ID, the question may be another than the one that the person last saw.
	if decision.Approved && len(args) == 0 && canPrompt() {
		fmt.Fprint(os.Stderr, question.Prompt())
		if answer := strings.ToLower(prompt("Approve it? [y/N] ")); answer != "y" && answer != "yes" {
			return &status{exitNo, errors.New("the question is left open")}
		}
	}
	decision.Ref = question.Ref
	if _, err := operator.Decide.Send(ctx, question.server.Address, decision); err != nil {
		return err
	}
	if !decision.Approved {
		show("Refused the %s: %s", question.Kind, question.Subject)
		return nil
	}
	show("Approved the %s: %s", question.Kind, question.Subject)
	show("If the agent has stopped waiting, have it try again before %s.", question.Expires.Local().Format("15:04:05"))
	return nil
}

func questionsOf(servers []operator.Server) (questions []openQuestion) {
	for _, server := range servers {
		for _, question := range server.Questions {
			questions = append(questions, openQuestion{question, server})
		}
	}
	return questions
}

// questionNamed looks in every workspace, since an ID leaves no doubt.
func questionNamed(running found, id string) (openQuestion, error) {
	for _, question := range questionsOf(running.all) {
		if strings.EqualFold(id, question.ShortRef()) || strings.EqualFold(id, question.Ref) {
			return question, nil
		}
	}
	return openQuestion{}, fmt.Errorf("no question %q is open: it may have been answered, or have expired; `bulkhead status` lists the open ones", id)
}

func questionMeant(running found) (openQuestion, error) {
	questions := questionsOf(running.meant)
	switch {
	case len(running.meant) == 0:
		return openQuestion{}, errors.New(running.none())
	case len(questions) == 0:
		return openQuestion{}, errors.New("no question is open; `bulkhead status` shows what is going on")
	case len(questions) == 1:
		return questions[0], nil
	}
	var lines []string
	for _, question := range questions {
		lines = append(lines, describeQuestion(question.Question))
	}
	i, err := choose("question", lines, "give the ID of one")
	return questions[i], err
}
