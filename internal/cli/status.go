package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead/internal/authorize"
	"bulkhead/internal/operator"
)

func statusCommand() *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{Use: "status [flags]", Short: "Show this project's servers, with their jobs, questions and grants", Args: cobra.NoArgs}
	cmd.Flags().BoolVar(&all, "all", false, "show the servers of every workspace")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	flags := addServerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		running, err := flags.find(cmd.Context())
		if err != nil {
			return err
		}
		if all {
			running.meant = running.all
		}
		if asJSON {
			return printJSON(append([]operator.Server{}, running.meant...))
		}
		if len(running.meant) == 0 {
			show("%s", running.none())
		}
		for _, server := range running.meant {
			showServer(server)
		}
		return nil
	}
	return cmd
}

func showServer(s operator.Server) {
	show("%s", describeServer(s))
	for _, problem := range s.Problems {
		show("  problem   %s", problem)
	}
	for _, grant := range s.Grants {
		show("  grant     %s", describeGrant(grant))
	}
	for _, job := range s.Jobs {
		show("  job       %s  for %s  %s", job.ID, age(job.Started), shortened(job.Command))
	}
	for _, question := range s.Questions {
		show("  question  %s", describeQuestion(question))
		show("            %s; answer with `bulkhead approve %s` or `bulkhead refuse %[2]s`", question.Reason, question.ShortRef())
	}
}

func describeQuestion(q authorize.Question) string {
	return fmt.Sprintf("%s  %s  %s", q.ShortRef(), q.Kind, shortened(q.Subject))
}

// shortened keeps a command to a few lines of a list, and says so if it is cut.
func shortened(text string) string {
	const most = 200
	if len(text) <= most {
		return text
	}
	return fmt.Sprintf("%s... (%d bytes in all)", strings.ToValidUTF8(text[:most], ""), len(text))
}
