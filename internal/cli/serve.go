package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/operator"
)

// serving is what serve needs on either transport.
type serving struct {
	flags                      *policyFlags
	setFlags                   *setFlags
	http                       *httpFlags
	viewer, startDir, logLevel string

	dirs config.Dirs
	sets []mcp.Set
	logs *logging.Forwarder
}

func serveCommand() (*cobra.Command, *serving) {
	s := new(serving)
	cmd := &cobra.Command{Use: "serve [flags]", Short: "Serve sandboxed shell tools to an MCP client", Args: cobra.NoArgs}
	s.setFlags = addSetFlags(cmd)
	cmd.Flags().StringVar(&s.logLevel, "log-level", "warning", "the least `LEVEL` to log on stderr, from debug to emergency")
	cmd.Flags().StringVar(&s.viewer, "viewer", "", "show jobs and changes to a browser at `ADDR`, such as 127.0.0.1:0")
	cmd.Flags().StringVar(&s.startDir, "start-dir", "", "act as if started in `DIR`, for a client that starts its servers outside the project")
	s.flags = addPolicyFlags(cmd, cmd.Flags())
	s.http = addHTTPFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		level, err := logging.ParseLevel(s.logLevel)
		if err != nil {
			return err
		}
		s.logs = logging.NewForwarder()
		s.logs.SetLevel(logging.Warning) // until the client asks for more
		slog.SetDefault(slog.New(logging.NewHandler(os.Stderr, level, s.logs)))

		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a client that has gone must lead to the clean-up
		if s.dirs, err = config.FindDirs(); err != nil {
			return err
		}
		if s.startDir != "" {
			if err := os.Chdir(s.dirs.Path(s.startDir, ".")); err != nil {
				return fmt.Errorf("--start-dir: %w; open a project in the client, or name one with --workspace instead", err)
			}
		}
		if s.sets, err = s.setFlags.choose(); err != nil {
			return err
		}
		if s.http.Address != "" {
			return s.http.serve(ctx, s)
		}
		if err := s.http.stray(); err != nil {
			return err
		}
		return s.stdio(ctx, stop)
	}
	return cmd, s
}

func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
}

// stdio serves one client. stop ends ctx.
func (s *serving) stdio(ctx context.Context, stop func()) error {
	c, err := configure(s.flags, s.sets)
	if err != nil {
		return err
	}
	server, err := newServer(ctx, c, s.sets, s.logs)
	if err != nil {
		return err
	}
	defer server.Engine.Close()
	defer stop()
	closeDesk, err := s.prepare(ctx, server)
	if err != nil {
		return err
	}
	defer closeDesk()
	return server.ServeStdio(ctx, os.Stdin, os.Stdout)
}

// prepare opens the operator's channel, starts the viewer if it is wanted now, and opens the sandbox ahead of the first command.
func (s *serving) prepare(ctx context.Context, server *mcp.Server) (stop func(), err error) {
	if s.viewer != "" {
		if err := checkViewer(s.viewer); err != nil {
			return nil, err
		}
	}
	desk := operator.Open(ctx, server.Engine, operator.Options{Client: server.ClientName})
	server.WatchURL = desk.WatchURL
	if s.viewer != "" {
		link, err := desk.StartViewer(s.viewer)
		if err != nil {
			desk.Close()
			return nil, fmt.Errorf("--viewer: %w", err)
		}
		say("the viewer is at %s", link)
	}
	go server.Engine.Warm(ctx)
	return desk.Close, nil
}

// configure lays the sets' own settings over the flags.
func configure(flags *policyFlags, sets []mcp.Set) (engine.Config, error) {
	c, err := flags.config()
	for i := 0; err == nil && i < len(sets); i++ {
		err = sets[i].Configure(&c)
	}
	return c, err
}

// newServer starts an engine, and offers it through the sets. The caller closes the engine.
func newServer(ctx context.Context, c engine.Config, sets []mcp.Set, logs *logging.Forwarder) (*mcp.Server, error) {
	e, err := engine.New(c)
	if err != nil {
		return nil, err
	}
	if err := e.Err(); err != nil {
		slog.Warn("no command can run: " + err.Error())
	}
	server := mcp.New(e, sets[0].Identity(), logs)
	for _, set := range sets {
		if err := set.Register(ctx, server); err != nil {
			e.Close()
			return nil, err
		}
	}
	return server, nil
}
