package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"bulkhead/backends"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandbox"
	"bulkhead/internal/setup"
	"bulkhead/policy"
	"bulkhead/profiles"
)

// diagnosis is what `doctor --json` prints.
type diagnosis struct {
	Version  int                `json:"version"`
	Profile  string             `json:"profile"`
	Selected string             `json:"selected"` // empty if the profile is refused
	Refusal  *backends.Refusal  `json:"refusal,omitempty"`
	Backends []backendDiagnosis `json:"backends"`
	Clients  []setup.Standing   `json:"clients"`
}

type backendDiagnosis struct {
	Name      string                            `json:"name"`
	Available bool                              `json:"available"`
	Reason    string                            `json:"reason,omitempty"`
	Fix       string                            `json:"fix,omitempty"`
	Enforced  map[policy.Guarantee]string       `json:"enforced"`
	Missing   map[policy.Guarantee]backends.Gap `json:"missing"`

	isolates bool
}

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{Use: "doctor [flags]", Short: "Show what each backend can enforce here, and the fix for each gap", Args: cobra.NoArgs,
		Long: "Open a sandbox on each backend, and show what it really enforces, and which installed clients are enclosed.\n" +
			"The exit status is 1 if none meets the profile."}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	flags := addPolicyFlags(cmd, cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		e, err := flags.oneShot()
		if err == nil && e.Err() != nil && flags.Workspace == "" { // the question is about the host, so any workspace will do
			e.Close()
			if flags.Workspace = e.Config().Dirs.Cache + "/doctor"; os.MkdirAll(flags.Workspace, 0o700) == nil {
				e, err = flags.oneShot()
			}
		}
		if err != nil {
			return err
		}
		defer e.Close()
		findings, err := e.Survey(cmd.Context())
		if err != nil {
			return err
		}
		d := diagnose(e.Policy().Profile, findings)
		d.Clients = installedClients(e.Config().Dirs.Home)
		if info, err := e.Info(cmd.Context()); err == nil {
			d.Selected = info.Backend
		} else {
			d.Refusal = backends.AsRefusal(err)
		}
		if asJSON {
			err = printJSON(d)
		} else {
			_, err = io.WriteString(os.Stdout, d.text())
		}
		if err == nil && d.Refusal != nil {
			return &status{code: exitNo}
		}
		return err
	}
	return cmd
}

// installedClients says of each whether its own tools are closed.
func installedClients(home string) []setup.Standing {
	standings := []setup.Standing{}
	for _, client := range setup.Clients(home) {
		if !client.Installed() {
			continue
		}
		standing := client.Standing()
		if standing.Enclosed {
			if p, _, err := policyOf(standing.Entry); err == nil && p.Unconfined {
				standing.Enclosed, standing.Reason = false, "its server's profile "+p.Profile+" has no sandbox"
				standing.Fix = "bulkhead setup " + client.Name + " --profile " + profiles.Default
			}
		}
		if !platform.Linux {
			standing.Fix = "" // there is no sandbox to enclose it in
		}
		standings = append(standings, standing)
	}
	return standings
}

func printJSON(v any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

func diagnose(profile string, findings []sandbox.Finding) diagnosis {
	d := diagnosis{Version: 1, Profile: profile}
	for _, f := range findings {
		b := backendDiagnosis{Name: f.Backend, Available: f.Unavailable == nil, Enforced: f.Report.Enforced, Missing: f.Report.Missing, isolates: f.Isolates}
		if !b.Available {
			b.Reason, b.Fix = f.Unavailable.Reason, f.Unavailable.Fix
			b.Enforced, b.Missing = map[policy.Guarantee]string{}, map[policy.Guarantee]backends.Gap{}
		}
		d.Backends = append(d.Backends, b)
	}
	return d
}

func (d diagnosis) text() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, g := range append([]policy.Guarantee{""}, policy.Guarantees()...) {
		row := []string{string(g)}
		for _, b := range d.Backends {
			switch {
			case g == "":
				row = append(row, b.Name)
			case !b.Available:
				row = append(row, "-")
			case b.Enforced[g] != "":
				row = append(row, "yes")
			default:
				row = append(row, "no")
			}
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // into memory

	// Gaps with one cause are told once.
	type cause struct {
		backends.Gap
		available bool
	}
	var gaps []cause
	who, what := map[cause][]string{}, map[cause][]string{}
	note := func(gap cause, backend, lacking string) {
		if !slices.Contains(gaps, gap) {
			gaps = append(gaps, gap)
		}
		if !slices.Contains(who[gap], backend) {
			who[gap] = append(who[gap], backend)
		}
		if !slices.Contains(what[gap], lacking) {
			what[gap] = append(what[gap], lacking)
		}
	}
	for _, b := range d.Backends {
		if !b.Available {
			note(cause{backends.Gap{Reason: b.Reason, Fix: b.Fix}, false}, b.Name, "unavailable")
		}
		for _, g := range policy.Guarantees() {
			if gap, missing := b.Missing[g]; missing && (b.isolates || g.IsLimit()) {
				note(cause{gap, true}, b.Name, "no "+string(g))
			}
		}
	}
	for _, gap := range gaps {
		fmt.Fprintf(&out, "\n%s: %s\n  Why: %s\n", strings.Join(who[gap], ", "), strings.Join(what[gap], ", "), gap.Reason)
		if gap.Fix != "" {
			fmt.Fprintf(&out, "  Fix: %s\n", gap.Fix)
		}
	}
	if len(d.Clients) > 0 {
		out.WriteString("\n")
	}
	for _, client := range d.Clients {
		if client.Enclosed {
			fmt.Fprintf(&out, "%s: enclosed\n", client.Name)
			continue
		}
		fmt.Fprintf(&out, "%s: not enclosed\n  Why: %s\n", client.Name, printable(client.Reason))
		if client.Fix != "" {
			fmt.Fprintf(&out, "  Fix: %s\n", printable(client.Fix))
		}
	}
	out.WriteString("\nhost and cgroups isolate nothing, and are used only when named.\n")
	if d.Refusal != nil {
		fmt.Fprintf(&out, "Profile %s is refused here: %v\n", d.Profile, d.Refusal)
	} else {
		fmt.Fprintf(&out, "Profile %s runs on %s here.\n", d.Profile, d.Selected)
	}
	return out.String()
}
