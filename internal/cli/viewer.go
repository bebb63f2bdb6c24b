package cli

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bulkhead/internal/operator"
	"bulkhead/internal/web"
)

func viewerCommand() *cobra.Command {
	var printOnly bool
	cmd := &cobra.Command{Use: "viewer [flags]", Short: "Open a running server's jobs, questions and changes in a browser", Args: cobra.NoArgs}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print only the address, and open no browser")
	flags := addServerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		running, err := flags.find(cmd.Context())
		if err != nil {
			return err
		}
		server, err := running.one()
		if err != nil {
			return err
		}
		links, err := operator.OpenViewer.Send(cmd.Context(), server.Address, operator.ViewerWish{Ticket: !printOnly})
		if err != nil {
			return err
		}
		show("%s", links.Link)
		if printOnly {
			return nil
		}
		if err := openBrowser(links.Ticket); err != nil {
			say("no browser could be opened (%v); open the address yourself", err)
		}
		return nil
	}
	return cmd
}

// openBrowser has the user's browser open an address.
func openBrowser(address string) error {
	system := map[string]string{"darwin": "open", "windows": "rundll32 url.dll,FileProtocolHandler"}[runtime.GOOS]
	preferred, _, _ := strings.Cut(os.Getenv("BROWSER"), string(os.PathListSeparator))
	words := strings.Fields(cmp.Or(strings.TrimSpace(preferred), system, "xdg-open"))
	if _, err := exec.LookPath(preferred); err == nil { // a path may hold spaces
		words = []string{preferred}
	}
	var args []string
	for _, word := range words[1:] {
		if word != "%s" {
			args = append(args, word)
		}
	}
	browser := exec.Command(words[0], append(args, address)...)
	if err := browser.Start(); err != nil {
		return err
	}
	// An opener fails at once if it fails, and a browser that has just started goes on running.
	ended := make(chan error, 1)
	go func() { ended <- browser.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-time.After(time.Second):
		return nil
	}
}

func checkViewer(address string) error {
	resolved, err := net.ResolveTCPAddr("tcp", web.WithHost(address))
	if err != nil {
		return fmt.Errorf("--viewer: %w; give an address such as 127.0.0.1:8080, or port 0 for any", err)
	}
	if !resolved.IP.IsLoopback() {
		return fmt.Errorf("--viewer %s would send its tokens and terminals over the network in the clear; use 127.0.0.1, and ssh -L to reach it", address)
	}
	return nil
}
