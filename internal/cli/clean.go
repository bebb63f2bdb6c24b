package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"bulkhead/internal/clean"
)

func cleanCommand() *cobra.Command {
	var options clean.Options
	var yes, asJSON bool
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Show what Bulkhead keeps on disk, and free what is not needed",
		Long: "Show what Bulkhead keeps on disk, by kind and size. What belongs to workspaces that are gone is freed once you agree,\n" +
			"or with --yes. Pending changes go only with --pending, and the audit log never does.",
		Example: "  bulkhead clean\n  bulkhead clean --yes --images",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "free it without asking")
	cmd.Flags().BoolVar(&options.Homes, "homes", false, "free every private home, with its build caches")
	cmd.Flags().BoolVar(&options.Checkpoints, "checkpoints", false, "free all checkpoints that are not in use; their jobs can no longer be undone")
	cmd.Flags().BoolVar(&options.Images, "images", false, "free the cached container images")
	cmd.Flags().BoolVar(&options.Output, "output", false, "free the retained output of jobs that have ended")
	cmd.Flags().BoolVar(&options.Pending, "pending", false, "free the pending changes of workspaces that are gone")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.RunE = func(*cobra.Command, []string) error {
		dirs, settings, err := loadSettings()
		if err != nil {
			return err
		}
		options.Dirs, options.CheckpointAge = dirs, settings.Undo.KeepFor.Duration
		items := clean.Find(options)
		if asJSON {
			if yes {
				_, err = clean.Remove(items)
			}
			return cmp.Or(printJSON(append([]clean.Item{}, items...)), err)
		}
		if err := printStored(items); err != nil {
			return err
		}
		if !slices.ContainsFunc(items, func(item clean.Item) bool { return item.Free }) {
			fmt.Println("nothing to free")
			return nil
		}
		if !yes && !agreesToFree() {
			fmt.Println("nothing was removed; add --yes to free it")
			return nil
		}
		freed, err := clean.Remove(items)
		fmt.Println("freed", roughSize(freed))
		return err
	}
	return cmd
}

func printStored(items []clean.Item) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KIND\tTO FREE\tKEPT\tTO FREE MORE")
	for _, row := range []struct {
		kind       clean.Kind
		name, more string
	}{
		{clean.Homes, "private homes", "--homes"},
		{clean.Checkpoints, "undo checkpoints", "--checkpoints"},
		{clean.Images, "images", "--images"},
		{clean.Output, "job output", "--output"},
		{clean.Pending, "pending changes", "bulkhead changes discard, or --pending where the workspace is gone"},
		{clean.Audit, "audit log", "retention under [audit] in config.toml"},
	} {
		var free, kept int64
		for _, item := range items {
			if item.Kind == row.kind && item.Free {
				free += item.Bytes
			} else if item.Kind == row.kind {
				kept += item.Bytes
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", row.name, roughSize(free), roughSize(kept), row.more)
	}
	fmt.Fprintln(table)
	for _, item := range items {
		if item.Free {
			fmt.Fprintf(table, "%s\t%s\t%s\n", item.Kind, roughSize(item.Bytes), printable(cmp.Or(item.Workspace, item.Path)))
		}
	}
	return table.Flush()
}

func agreesToFree() bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
		return false
	}
	fmt.Print("Free these? [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

// roughSize gives a size to a tenth of its unit.
func roughSize(bytes int64) string {
	for power, unit := range slices.Backward([]string{"KiB", "MiB", "GiB"}) {
		if size := float64(bytes) / float64(int64(1)<<(10*(power+1))); size >= 1 {
			return fmt.Sprintf("%.1f %s", size, unit)
		}
	}
	return fmt.Sprintf("%d B", bytes)
}
