package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"bulkhead/internal/channel"
	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/hook"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mounts"
	"bulkhead/internal/operator"
	"bulkhead/internal/platform"
	"bulkhead/policy"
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
		if err := s.enter(); err != nil {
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

// enter goes to the directory that the server is to start in, and chooses its tools.
func (s *serving) enter() (err error) {
	if s.dirs, err = config.FindDirs(); err != nil {
		return err
	}
	if s.startDir != "" {
		if err := os.Chdir(s.dirs.Path(s.startDir, ".")); err != nil {
			return fmt.Errorf("--start-dir: %w; open a project in the client, or name one with --workspace instead", err)
		}
	}
	s.sets, err = s.setFlags.choose()
	return err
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
	in := platform.Polled(os.Stdin)
	if server.Engine.Err() != nil && c.Policy.Workspace == "" && s.startDir == "" && server.Stdio == nil {
		if server, in, err = s.moveToRoot(ctx, server, c); err != nil {
			return err
		}
	}
	defer server.Engine.Close()
	defer stop()
	closeDesk, err := s.prepare(ctx, server)
	if err != nil {
		return err
	}
	defer closeDesk()
	const startedBy = 500 * time.Millisecond
	defer time.AfterFunc(startedBy, platform.ShedPages).Stop()
	return server.ServeStdio(ctx, in, os.Stdout)
}

// moveToRoot replaces a server that was started outside any project by one for the first folder that its client has
// open. It returns the input that is left.
func (s *serving) moveToRoot(ctx context.Context, server *mcp.Server, c engine.Config) (*mcp.Server, io.Reader, error) {
	greeting := server.Greet(ctx, platform.Polled(os.Stdin), os.Stdout)
	home := mounts.RealPath(c.Dirs.Home)
	if i := slices.IndexFunc(greeting.Roots, func(root string) bool { return !policy.Beneath(home, mounts.RealPath(root)) }); i >= 0 {
		server.Engine.Close()
		c.Policy.Workspace = greeting.Roots[i]
		var err error
		if server, err = newServer(ctx, c, s.sets, s.logs); err != nil {
			return nil, nil, err
		}
	}
	server.Handshake = greeting.Handshake
	return server, greeting.Rest, nil
}

// prepare opens the operator's channel, starts the viewer if it is wanted now, and opens the sandbox ahead of the first command.
func (s *serving) prepare(ctx context.Context, server *mcp.Server) (stop func(), err error) {
	if s.viewer != "" {
		if err := checkViewer(s.viewer); err != nil {
			return nil, err
		}
	}
	desk := operator.Open(ctx, server.Engine, operator.Options{Client: server.ClientName, Handlers: []channel.Handler{hook.Handler(server.Engine)}})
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
