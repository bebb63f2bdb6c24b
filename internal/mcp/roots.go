package mcp

import (
	"context"
	"encoding/json"
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/internal/platform"
)

// Greeting is the start of a conversation on stdio, up to where the client has named its folders.
type Greeting struct {
	// Roots are the folders that the client has open, if it said.
	Roots []string
	// Handshake is the request that has been answered, if one has. It belongs in the Handshake of the server that goes on.
	Handshake []byte
	// Rest is the input that is still to be served.
	Rest io.Reader
}

const (
	rootsRequest = "bulkhead-roots"
	// rootsPatience is how long a client has to name its folders. Its other requests wait meanwhile.
	rootsPatience = 5 * time.Second
	mostHeld      = 16
)

// Greet answers the handshake of a client that offers roots, and asks for them. It is for a server that has no workspace:
// an engine's is fixed, so another server must then take over the conversation.
func (s *Server) Greet(ctx context.Context, in io.Reader, out io.Writer) (g Greeting) {
	lines := make(chan Line)
	rest, forward := io.Pipe()
	var failure error
	go func() {
		defer close(lines)
		failure = ReadLines(ctx, in, lines)
	}()
	held := s.awaitRoots(ctx, lines, out, &g)
	go func() {
		pass := func(line Line) { _, _ = forward.Write(slices.Concat(line.Data, line.tail, []byte("\n"))) } // a server that has ended needs no more
		for _, line := range held {
			pass(line)
		}
		for line := range lines {
			pass(line)
		}
		_ = forward.CloseWithError(failure)
	}()
	g.Rest = rest
	return g
}

// awaitRoots fills in the greeting, and returns the lines that it has read and not dealt with.
func (s *Server) awaitRoots(ctx context.Context, lines <-chan Line, out io.Writer, g *Greeting) (held []Line) {
	send := func(message any) { _, _ = out.Write(append(encode(message), '\n')) } // the next server will meet the same failure
	var giveUp <-chan time.Time
	for len(held) < mostHeld {
		var line Line
		select {
		case line = <-lines:
		case <-giveUp:
		case <-ctx.Done():
		}
		if line.Data == nil {
			return held
		}
		var message struct {
			envelope
			Params struct{ Capabilities protocol.ClientCapabilities }
		}
		_ = json.Unmarshal(line.Data, &message) // the next server refuses what is malformed
		switch {
		case g.Handshake == nil && message.Method == protocol.MethodInitialize && message.Params.Capabilities.Roots != nil:
			g.Handshake, giveUp = line.Data, time.After(rootsPatience)
			send(s.Protocol.HandleMessage(s.Protocol.WithContext(ctx, s.newClient("stdio")), line.Data))
		case g.Handshake == nil:
			return []Line{line}
		case message.Method == "" && message.ID.Value() == rootsRequest:
			g.Roots = foldersIn(message.Result)
			return held
		case message.Method == "notifications/initialized":
			send(map[string]any{"jsonrpc": protocol.JSONRPC_VERSION, "id": rootsRequest, "method": protocol.MethodListRoots})
			fallthrough
		default:
			held = append(held, line)
		}
	}
	return held
}

// foldersIn returns the roots that are on this machine.
func foldersIn(result json.RawMessage) (folders []string) {
	var answer protocol.ListRootsResult
	_ = json.Unmarshal(result, &answer) // an error has no roots
	for _, root := range answer.Roots {
		uri, err := url.Parse(root.URI)
		if err != nil || uri.Scheme != "file" || (uri.Host != "" && uri.Host != "localhost") {
			continue
		}
		if platform.Windows { // the drive follows a slash
			uri.Path = strings.TrimPrefix(uri.Path, "/")
		}
		if folder := filepath.FromSlash(uri.Path); filepath.IsAbs(folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}
