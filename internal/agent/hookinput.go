package agent

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/engine"
)

// hookInput is what a client gives a hook. All four use these names.
type hookInput struct {
	Event    string `json:"hook_event_name"`
	Dir      string `json:"cwd"`
	Tool     string `json:"tool_name"`
	Input    any    `json:"tool_input"`
	Response any    `json:"tool_response"`
	Error    any    `json:"error"`
}

// parseHookInput makes what it can of its input, since a call that cannot be read still needs its checkpoint.
func parseHookInput(text []byte) (in hookInput) {
	_ = json.Unmarshal(text, &in)
	return in
}

var (
	shellTools = []string{"Bash", "Monitor", "shell", "shell_command", "exec_command", "run_shell_command", "bash"}
	writeTools = []string{"Write", "Edit", "MultiEdit", "NotebookEdit", "write_file", "replace", "write", "edit", "multiedit"}
	patchTools = []string{"apply_patch", "patch"}
	readTools  = []string{"Read", "Grep", "Glob", "view_image", "read_file", "list_directory", "grep_search", "glob", "read", "grep", "list"}
)

func (in hookInput) arguments() tree {
	arguments, _ := in.Input.(map[string]any)
	return arguments
}

func (in hookInput) call() engine.Call {
	arguments := in.arguments()
	if slices.Contains(shellTools, in.Tool) {
		command := strings.Join(append(arguments.texts("command"), arguments.texts("cmd")...), " ")
		dir := in.absolute(cmp.Or(arguments.text("workdir"), arguments.text("dir_path")))
		return engine.Call{Label: cmp.Or(command, in.Tool), Command: command, Dir: dir}
	}
	paths, _ := in.paths()
	return engine.Call{Label: strings.Join(append([]string{cmp.Or(in.Tool, "a tool")}, paths...), " "), Dir: in.Dir}
}

func (in hookInput) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(in.Dir, path)
}

// paths returns those that a file tool names, as it names them, and whether it writes them.
func (in hookInput) paths() (paths []string, write bool) {
	if slices.Contains(patchTools, in.Tool) {
		for line := range strings.Lines(allText(in.Input)) {
			for _, verb := range []string{"Add File", "Update File", "Delete File", "Move to"} {
				if path, found := strings.CutPrefix(line, "*** "+verb+": "); found {
					paths = append(paths, strings.TrimSpace(path))
				}
			}
		}
		return paths, true
	}
	write = slices.Contains(writeTools, in.Tool)
	if write || slices.Contains(readTools, in.Tool) {
		for _, key := range []string{"file_path", "filePath", "notebook_path", "path", "dir_path"} {
			paths = append(paths, in.arguments().texts(key)...)
		}
	}
	return paths, write
}

// errorText returns what may hold a call's errors. A file that was read may quote any error, and is left out.
func (in hookInput) errorText() string {
	if slices.Contains(readTools, in.Tool) || slices.Contains(writeTools, in.Tool) {
		response, _ := in.Response.(map[string]any)
		return allText([]any{in.Error, response["error"]})
	}
	return allText([]any{in.Error, in.Response})
}

// allText returns every string in some JSON, each on lines of its own.
func allText(value any) string {
	var text strings.Builder
	switch v := value.(type) {
	case string:
		return v + "\n"
	case []any:
		for _, item := range v {
			text.WriteString(allText(item))
		}
	case map[string]any:
		for _, key := range tree(v).keys() {
			text.WriteString(allText(v[key]))
		}
	}
	return text.String()
}

// refusal is the hook's output that keeps a call from going ahead.
func (in hookInput) refusal(reason string) any {
	if in.Event == "BeforeTool" { // as Gemini CLI calls it
		return map[string]any{"decision": "deny", "reason": reason}
	}
	return in.output(map[string]any{"permissionDecision": "deny", "permissionDecisionReason": reason})
}

// news is the hook's output that adds text to what the model is told of a call.
func (in hookInput) news(text string) any {
	return in.output(map[string]any{"additionalContext": text})
}

func (in hookInput) output(fields map[string]any) any {
	fields["hookEventName"] = in.Event
	return map[string]any{"hookSpecificOutput": fields}
}
