// Package setup adds Bulkhead to an MCP client's configuration and closes the client's own ways out. It changes no other
// byte of a file, and can take back what it added.
//
// Start with Client.Install. enclosure.go has what each client needs, and document.go edits the files.
package setup

import (
	"cmp"
	"os"
	"path/filepath"
)

// Project says how a client's server learns which project it serves.
type Project int

const (
	// StartsInProject means that the client starts its servers there.
	StartsInProject Project = iota
	// NamesProject means that the client replaces ${workspaceFolder} in their arguments.
	NamesProject
	// HasNoProject means that the workspace must be written down.
	HasNoProject
)

// Client is a program that can start MCP servers.
type Client struct {
	Name string
	// Path is its configuration for all of the user's projects.
	Path    string
	Project Project
	// Program is the name that starts it.
	Program string
	// HookPath is the file that closes its own tools. It may be Path, and is empty if they cannot be closed.
	HookPath string

	table string // the key that holds its servers
	typed bool   // an entry says "type": "stdio"
	toml  bool
	argv  bool // an entry's command is a list, with the arguments in it
}

// Clients lists the clients, with their files as this user has them.
func Clients(home string) []Client {
	apps, _ := os.UserConfigDir() // it fails only where no desktop program could find its settings either
	apps = cmp.Or(apps, filepath.Join(home, ".config"))
	under := func(variable, otherwise string, rest ...string) string {
		return filepath.Join(append([]string{cmp.Or(os.Getenv(variable), otherwise)}, rest...)...)
	}
	codex := under("CODEX_HOME", filepath.Join(home, ".codex"), "config.toml")
	gemini := under("GEMINI_CLI_HOME", home, ".gemini", "settings.json")
	opencode := under("XDG_CONFIG_HOME", filepath.Join(home, ".config"), "opencode", "opencode.json")
	if _, err := os.Stat(opencode + "c"); err == nil { // it overrides the other
		opencode += "c"
	}
	return []Client{
		{
			Name: "claude-code", Program: "claude", table: "mcpServers", typed: true,
			Path:     under("CLAUDE_CONFIG_DIR", home, ".claude.json"),
			HookPath: under("CLAUDE_CONFIG_DIR", filepath.Join(home, ".claude"), "settings.json"),
		},
		{
			Name: "claude-desktop", Program: "claude-desktop", table: "mcpServers", Project: HasNoProject,
			Path: filepath.Join(apps, "Claude", "claude_desktop_config.json"),
		},
		{
			Name: "cursor", Program: "cursor", table: "mcpServers", typed: true, Project: NamesProject,
			Path: filepath.Join(home, ".cursor", "mcp.json"), HookPath: filepath.Join(home, ".cursor", "hooks.json"),
		},
		{
			Name: "vscode", Program: "code", table: "servers", typed: true,
			Path: filepath.Join(apps, "Code", "User", "mcp.json"), HookPath: filepath.Join(home, ".copilot", "hooks", "bulkhead.json"),
		},
		{Name: "codex", Program: "codex", table: "mcp_servers", toml: true, Path: codex, HookPath: codex},
		{Name: "gemini", Program: "gemini", table: "mcpServers", Path: gemini, HookPath: gemini},
		{
			Name: "opencode", Program: "opencode", table: "mcp", argv: true,
			Path: opencode, HookPath: filepath.Join(filepath.Dir(opencode), "plugins", pluginName),
		},
	}
}
