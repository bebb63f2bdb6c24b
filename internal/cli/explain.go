package cli

import (
	"fmt"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"bulkhead/internal/denials"
	"bulkhead/internal/egress/hosts"
)

func explainCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{Use: "explain [flags] read|write|connect TARGET", Short: "Say whether the policy allows something, without running anything",
		Long:    "Say whether the policy allows reading or writing a path, or connecting to HOST[:PORT]. The exit status is 0 if so, and 1 if not.",
		Example: "  bulkhead explain read ~/.ssh/id_ed25519\n  bulkhead explain --allow-host github connect github.com:443", ValidArgs: []string{"read", "write", "connect"}}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	flags := addPolicyFlags(cmd, cmd.Flags())
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) != 2 || args[1] == "" {
			return fmt.Errorf("give an action and a target, as in `bulkhead explain write /etc/hosts`")
		}
		e, err := flags.oneShot()
		if err != nil {
			return err
		}
		defer e.Close()
		x, err := e.Explainer()
		if err == nil {
			err = x.Err()
		}
		if err != nil {
			return err
		}
		action, target := args[0], args[1]
		var verdict denials.Verdict
		switch action {
		case "read", "write":
			cwd, _ := os.Getwd()
			target = e.Config().Dirs.Path(target, cwd)
			verdict = x.Path(target, action == "write")
		case "connect":
			host, port, err := splitTarget(target)
			if err != nil {
				return err
			}
			verdict = x.Connect(host, port)
		default:
			return fmt.Errorf("unknown action %q; use read, write or connect", action)
		}
		if asJSON {
			err = printJSON(verdict)
		} else if verdict.Allowed {
			fmt.Printf("allowed: %s %s: %s\n", action, target, verdict.Rule)
		} else if fmt.Printf("denied: %s %s: %s\n", action, target, verdict.Rule); verdict.Fix != "" {
			fmt.Printf("To allow it: %s\n", verdict.Fix)
		}
		if err == nil && !verdict.Allowed {
			return &status{code: exitNo}
		}
		return err
	}
	return cmd
}

// splitTarget also takes a URL, since that is what people have at hand.
func splitTarget(target string) (host string, port int, err error) {
	port = 443
	if u, err := url.Parse(target); err == nil && u.Host != "" {
		if target = u.Host; u.Scheme == "http" {
			port = 80
		}
	}
	return hosts.Split(target, port)
}
