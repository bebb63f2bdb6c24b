package agent

import (
	"cmp"
	"context"
	_ "embed" // for the scripts
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/agent/relay"
	"bulkhead/internal/credentials"
	"bulkhead/internal/setup"
)

var opencode = client{
	name: "opencode", setupAs: "opencode", install: "npm install -g opencode-ai",
	places: []string{".opencode/bin"}, own: []string{".config/opencode", ".local/share/opencode", ".claude", ".agents"},
	variables: []string{"OPENCODE_"}, resume: []string{"--continue"},
	unasked: []string{"models.dev", "models.opencode.ai"},
	prepare: prepareOpencode,
}

var (
	//go:embed opencode_plugin.js
	opencodePlugin string
	//go:embed opencode_history.js
	opencodeHistory string
)

func prepareOpencode(p *preparation) error {
	const place = ".config/opencode"
	dir := filepath.Join(p.onHost("XDG_CONFIG_HOME", ".config"), "opencode")
	data := filepath.Join(p.onHost("XDG_DATA_HOME", ".local/share"), "opencode")
	cache := filepath.Join(p.onHost("XDG_CACHE_HOME", ".cache"), "opencode")
	files, err := p.readOpencodeSettings(dir)
	if err != nil {
		return err
	}
	inline, err := p.readOpencodeVariable()
	if err != nil {
		return err
	}
	if err := p.logInToOpencode(data, cache, append(files, inline)); err != nil {
		return err
	}
	if len(inline.tree) > 0 {
		p.prepareServers(inline.at("mcp"), true)
		p.screen(inline.tree, scope{owner: inline.path, trusted: true})
		p.set(inline.path, inline.format.encode(inline.tree))
	}
	if os.Getenv("OPENCODE_CONFIG_DIR") != "" {
		p.warnings = append(p.warnings, "what is in OPENCODE_CONFIG_DIR stays on the host; move it to "+dir)
	}
	for _, file := range files {
		name := filepath.Join(place, filepath.Base(file.path))
		p.prepareServers(file.at("mcp"), file.trusted)
		p.carry(name, file, nil)
		p.home.watched = append(p.home.watched, name)
	}
	p.noteProjectServers("opencode.json", "mcp")
	p.noteProjectServers("opencode.jsonc", "mcp")

	p.home.copyInstructions(place, dir, "*.md", "package.json", "package-lock.json", "bun.lock")
	p.lend(place, dir, "agent", "agents", "command", "commands", "modes", "node_modules", "skill", "skills", "themes", "tool", "tools")
	p.copyOpencodePlugins(place, dir)
	p.home.copyInstructions(".claude", filepath.Join(p.dirs.Home, ".claude"), "CLAUDE.md")
	p.lend(".claude", filepath.Join(p.dirs.Home, ".claude"), "skills")
	p.lend(".agents", filepath.Join(p.dirs.Home, ".agents"), "skills")
	p.lend(".cache/opencode", cache, "bin", "packages")
	p.home.copyHistory(".cache/opencode/models.json", filepath.Join(cache, "models.json"), nil)
	p.set("OPENCODE_DISABLE_AUTOUPDATE", "1")
	p.copyOpencodeHistory(cmp.Or(os.Getenv("OPENCODE_DB"), "opencode.db"), data)
	state := filepath.Join(p.onHost("XDG_STATE_HOME", ".local/state"), "opencode")
	return cmp.Or(p.carryPlain(place, dir, "tui.json", "tui.jsonc"), p.carryPlain(".local/state/opencode", state, "model.json", "kv.json"))
}

// readOpencodeSettings returns the user's files, of which a later one outranks an earlier. The one that OPENCODE_CONFIG names
// outranks them all, and is merged into the last.
func (p *preparation) readOpencodeSettings(dir string) (files []settingsFile, err error) {
	for _, name := range []string{"config.json", "opencode.json", "opencode.jsonc"} {
		file, err := p.readSettings(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	if os.Getenv("OPENCODE_CONFIG") == "" {
		return files, nil
	}
	named, err := p.readSettings(p.onHost("OPENCODE_CONFIG", ""))
	if err != nil {
		return nil, err
	}
	last := &files[len(files)-1]
	added, _ := last.format.parse(named.format.encode(named.tree)) // so that it learns the order of the keys
	last.follow(nil, added)
	last.trusted = last.trusted && named.trusted
	return files, nil
}

// readOpencodeVariable returns the settings that are given as text in a variable, with its name for a path.
func (p *preparation) readOpencodeVariable() (file settingsFile, err error) {
	file = settingsFile{path: "OPENCODE_CONFIG_CONTENT", format: formatOf(""), trusted: true}
	if file.tree, err = file.format.parse(p.env[file.path]); err != nil { // the parser's error could quote a login
		return file, fmt.Errorf("%s is not a JSON object, so its logins cannot be taken out; mend it or unset it", file.path)
	}
	return file, nil
}

// copyOpencodePlugins copies the user's plugins, which must lie beside their packages, and adds ours.
func (p *preparation) copyOpencodePlugins(place, dir string) {
	for _, name := range []string{"plugin", "plugins"} {
		p.home.copyHistory(filepath.Join(place, name), filepath.Join(dir, name), func(path string) bool { return !setup.Owns("opencode", filepath.Base(path)) })
	}
	// With any plugin, opencode waits at each start for npm to install a package there.
	if !p.allows(fetchers["npx"].host, 443).Allowed {
		p.home.write(place+"/.npmrc", "offline=true\n")
	}
	command, _ := json.Marshal([]string{p.self, relay.Arg}) // plain data
	p.home.write(place+"/plugins/bulkhead-agent.js", strings.Replace(opencodePlugin, `["COMMAND"]`, string(command), 1))
}

// copyOpencodeHistory carries this project's conversations over. They share a database with other projects' and with logins,
// so opencode's own runtime picks them out: on the host from the user's database, and in the sandbox into the sandbox's.
func (p *preparation) copyOpencodeHistory(database, data string) {
	const name = ".local/share/opencode/from-host.db"
	source, _ := p.home.find(p.dirs.Path(database, data))
	var version string
	for _, path := range []string{source, source + "-wal"} {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			version += versionOf(info) + " "
		}
	}
	p.home.now[name] = p.home.before[name]
	if version != "" && version != p.home.before[name].From {
		if picked, err := p.exportOpencodeHistory(source); err != nil {
			p.warnings = append(p.warnings, "the conversations that opencode held on the host are not there: "+err.Error())
		} else {
			p.home.put(name, p.home.blank(picked), 0o600)
			p.home.now[name] = stamp{From: version}
		}
	}
	if p.home.version(name) != "" {
		const script = ".bulkhead/opencode-history.js"
		const importFirst = `(cd && BUN_BE_BUN=1 "$1" ./` + script + ` import ` + name + `); exec "$@"`
		p.home.write(script, opencodeHistory)
		p.argv = slices.Insert(p.argv, 0, "/bin/sh", "-c", importFirst, "sh")
	}
}

func (p *preparation) exportOpencodeHistory(source string) ([]byte, error) {
	scratch, err := os.MkdirTemp("", "bulkhead-opencode-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	script, picked := filepath.Join(scratch, "history.js"), filepath.Join(scratch, "picked.db")
	if err := os.WriteFile(script, []byte(opencodeHistory), 0o600); err != nil {
		return nil, err
	}
	fitted := p.policy.Clone()
	fitted.Write = p.home.writable
	// The workspace goes in as input, since the runner takes an argument there for a script of the sandbox's.
	argv := []string{"env", "BUN_BE_BUN=1", p.program, script, "export", picked, source}
	if _, err := credentials.Runner(fitted)(context.Background(), argv, p.policy.Workspace); err != nil {
		return nil, err
	}
	return os.ReadFile(picked)
}
