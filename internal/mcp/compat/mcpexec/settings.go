package mcpexec

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/mcp"
	"bulkhead/internal/rules"
)

// settings is the one table of the configuration. A field's tags give its key, its variable, its checks and its
// description, and so the schema of each tool that changes it. A value in use is never altered, only replaced.
type settings struct {
	Security  security      `json:"security"`
	Logging   logSettings   `json:"logging"`
	Sessions  sessionLimits `json:"sessions"`
	Output    output        `json:"output"`
	Display   display       `json:"display"`
	Context   continuity    `json:"context"`
	Lifecycle lifecycle     `json:"lifecycle"`
	Viewer    viewerSection `json:"terminalViewer"`
}

type security struct {
	Level              string         `json:"level" env:"SECURITY_LEVEL" enum:"strict,moderate,permissive"`
	ConfirmDangerous   bool           `json:"confirmDangerous" env:"CONFIRM_DANGEROUS"`
	AllowedDirectories []string       `json:"allowedDirectories" env:"ALLOWED_DIRECTORIES" max:"1000"`
	BlockedCommands    []string       `json:"blockedCommands" env:"BLOCKED_COMMANDS" max:"10000"`
	Timeout            int64          `json:"timeout" env:"TIMEOUT" min:"1" max:"2592000000"`
	ResourceLimits     resourceLimits `json:"resourceLimits"`
	Sandboxing         sandboxing     `json:"sandboxing"`
}

type resourceLimits struct {
	MaxMemoryUsage int64 `json:"maxMemoryUsage" env:"MAX_MEMORY" min:"0" max:"1073741824" doc:"MB for a command and all that it starts; 0 for no limit."`
	MaxFileSize    int64 `json:"maxFileSize" env:"MAX_FILE_SIZE" min:"0" max:"1073741824" doc:"MB for any file that a command writes; 0 for no limit."`
	MaxProcesses   int64 `json:"maxProcesses" env:"MAX_PROCESSES" min:"0" max:"4194304" doc:"Processes and threads for a command; 0 for no limit. The default, 10, allows 640."`
}

type sandboxing struct {
	Enabled          bool   `json:"enabled" env:"SANDBOXING_ENABLED" doc:"false runs commands on the host."`
	NetworkAccess    bool   `json:"networkAccess" env:"NETWORK_ACCESS"`
	FileSystemAccess string `json:"fileSystemAccess" env:"FILESYSTEM_ACCESS" enum:"full,restricted,read-only"`
}

type logSettings struct {
	Audit auditSettings `json:"audit"`
	MCP   mcpLogging    `json:"mcpLogging"`
}

type auditSettings struct {
	Enabled      bool   `json:"enabled" env:"AUDIT_ENABLED"`
	LogLevel     string `json:"logLevel" env:"AUDIT_LOG_LEVEL" enum:"debug,info,notice,warn,warning,error,critical,alert,emergency"`
	Retention    int64  `json:"retention" env:"AUDIT_RETENTION" min:"0" max:"100000"`
	LogDirectory string `json:"logDirectory" env:"LOG_DIR"`
	LogFile      string `json:"logFile" env:"AUDIT_LOG"`
	MaxOutput    int    `json:"maxOutputBytes" env:"AUDIT_MAX_OUTPUT_BYTES" min:"0" max:"262144"`
	// MaxInMemory bounds the entries that a report lists, which are all that is ever held of the log.
	MaxInMemory    int        `json:"maxInMemoryEntries" env:"AUDIT_MAX_IN_MEMORY_ENTRIES" min:"0"`
	RedactPatterns []string   `json:"redactPatterns" env:"AUDIT_REDACT_PATTERNS" max:"1000"`
	Monitoring     monitoring `json:"monitoring"`
}

type monitoring struct {
	Enabled bool `json:"enabled" env:"MONITORING_ENABLED"`
	Desktop struct {
		Enabled bool `json:"enabled" env:"DESKTOP_NOTIFICATIONS_ENABLED"`
	} `json:"desktopNotifications"`
	AlertRetention   int64  `json:"alertRetention" env:"ALERT_RETENTION" min:"1" max:"100000"`
	MaxAlertsPerHour int    `json:"maxAlertsPerHour" env:"MAX_ALERTS_PER_HOUR" min:"1" max:"100000"`
	WebhookURL       string `json:"webhookUrl"` // empty for the one in config.toml, which may hold a secret
}

type mcpLogging struct {
	Enabled bool `json:"enabled" env:"MCP_LOGGING_ENABLED"`
	mcpLogOptions
}

type mcpLogOptions struct {
	MinLevel       string `json:"minLevel" env:"MCP_LOG_LEVEL" enum:"debug,info,notice,warning,error,critical,alert,emergency"`
	RateLimit      int    `json:"rateLimitPerMinute" env:"MCP_RATE_LIMIT" min:"0" max:"1000000"`
	MaxQueueSize   int    `json:"maxQueueSize" env:"MCP_QUEUE_SIZE" min:"0" max:"100000" doc:"Messages kept until a client connects."`
	IncludeContext bool   `json:"includeContext" env:"MCP_INCLUDE_CONTEXT"`
}

type sessionLimits struct {
	Max         int   `json:"maxInteractiveSessions" env:"MAX_SESSIONS" min:"0" max:"1000" doc:"Sessions that may run at once."`
	Timeout     int64 `json:"sessionTimeout" env:"SESSION_TIMEOUT" min:"0" max:"2592000000" doc:"Milliseconds after which an idle pipe session is ended."`
	BufferBytes int   `json:"outputBufferBytes" env:"SESSION_BUFFER_BYTES" min:"1" max:"16777216" doc:"Unread bytes kept of each stream."`
	BufferLines int   `json:"outputBufferSize" env:"SESSION_BUFFER_SIZE" min:"0" doc:"Unread lines kept of each stream; 0 for no limit."`
}

type output struct {
	FormatStructured bool `json:"formatStructured" env:"FORMAT_STRUCTURED" doc:"Also show JSON, YAML, CSV and tables parsed."`
	StripANSI        bool `json:"stripAnsi" env:"STRIP_ANSI" doc:"Remove colours and other escape sequences."`
	SummarizeVerbose bool `json:"summarizeVerbose" env:"SUMMARIZE_VERBOSE" doc:"Sum long output up as a count of lines."`
	Optimize         bool `json:"enableAiOptimizations" env:"ENABLE_AI_OPTIMIZATIONS" doc:"Show only the last frame of a redrawn line."`
	MaxLength        int  `json:"maxOutputLength" env:"MAX_OUTPUT_LENGTH" min:"0" doc:"Characters of stdout, and half as many of stderr; 0 for no limit."`
	MaxCollected     int  `json:"maxCollectedBytes" env:"MAX_COLLECTED_BYTES" min:"0" doc:"Bytes taken of each stream; 0 for all that is retained."`
}

type display struct {
	Header      bool `json:"showCommandHeader" env:"SHOW_COMMAND_HEADER"`
	Time        bool `json:"showExecutionTime" env:"SHOW_EXECUTION_TIME"`
	ExitCode    bool `json:"showExitCode" env:"SHOW_EXIT_CODE"`
	CodeBlocks  bool `json:"formatCodeBlocks" env:"FORMAT_CODE_BLOCKS"`
	Metadata    bool `json:"includeMetadata" env:"INCLUDE_METADATA"`
	Suggestions bool `json:"includeSuggestions" env:"INCLUDE_SUGGESTIONS"`
	Markdown    bool `json:"useMarkdown" env:"USE_MARKDOWN"`
	Colorize    bool `json:"colorizeOutput" env:"COLORIZE_OUTPUT" doc:"Colour the result green or red."`
}

type continuity struct {
	PreserveDirectory bool `json:"preserveWorkingDirectory" env:"PRESERVE_WORKING_DIR" doc:"Let cd last to the next command."`
	Persistence       bool `json:"sessionPersistence" env:"SESSION_PERSISTENCE" doc:"Keep directory, variables and history for the next server."`
	MaxHistory        int  `json:"maxHistorySize" env:"MAX_HISTORY_SIZE" min:"0" max:"1000000"`
}

type lifecycle struct {
	InactivityTimeout int64 `json:"inactivityTimeout" env:"INACTIVITY_TIMEOUT" min:"0" max:"2592000000" doc:"Milliseconds without a call after which the server ends; 0 for never."`
	ShutdownTimeout   int64 `json:"gracefulShutdownTimeout" env:"SHUTDOWN_TIMEOUT" min:"1" max:"2592000000" doc:"Milliseconds that shutting down may take."`
	Heartbeat         bool  `json:"enableHeartbeat" env:"ENABLE_HEARTBEAT" doc:"Check for inactivity."`
}

type viewerSection struct {
	Enabled bool `json:"enabled" env:"TERMINAL_VIEWER_ENABLED"`
	viewerOptions
}

type viewerOptions struct {
	Port        int    `json:"port" env:"TERMINAL_VIEWER_PORT" min:"0" max:"65535" doc:"0 for any free port."`
	Host        string `json:"host" env:"TERMINAL_VIEWER_HOST" min:"1" max:"255"`
	MaxSessions int    `json:"maxSessions" env:"TERMINAL_VIEWER_MAX_SESSIONS" min:"0" max:"1000" doc:"Terminal sessions that may run at once."`
	Timeout     int64  `json:"sessionTimeout" env:"TERMINAL_VIEWER_SESSION_TIMEOUT" min:"0" max:"2592000000" doc:"Milliseconds after which an idle terminal session is ended."`
	BufferSize  int    `json:"bufferSize" env:"TERMINAL_VIEWER_BUFFER_SIZE" min:"1" doc:"Lines of scrollback."`
	EnableAuth  bool   `json:"enableAuth" env:"TERMINAL_VIEWER_ENABLE_AUTH" doc:"Always true."`
	AuthToken   string `json:"authToken" env:"TERMINAL_VIEWER_AUTH_TOKEN" min:"1" max:"1000" doc:"The token for watching."`
}

// defaults are the settings that do not come from the operator's profile and config.toml.
func defaults() settings {
	return settings{
		Security: security{Level: "permissive", Timeout: 300_000, ResourceLimits: resourceLimits{1024, 100, 10},
			BlockedCommands: []string{"rm -rf /", "sudo rm -rf /", "format", `del /f /s /q C:\`, "dd if=/dev/zero", "mkfs", "fdisk", "parted"}},
		Logging:   logSettings{MCP: mcpLogging{true, mcpLogOptions{"info", 60, 100, true}}},
		Sessions:  sessionLimits{Max: 10, Timeout: 1_800_000, BufferBytes: 256 << 10},
		Output:    output{true, true, true, true, 10_000, 1 << 20},
		Display:   display{true, true, true, true, true, true, true, false},
		Context:   continuity{true, true, 1000},
		Lifecycle: lifecycle{ShutdownTimeout: 5000, Heartbeat: true},
		Viewer:    viewerSection{viewerOptions: viewerOptions{Port: 3000, Host: "127.0.0.1", MaxSessions: 10, Timeout: 1_800_000, BufferSize: 10_000}},
	}
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

const prefix = "MCP_EXEC_"

// variable returns the value of one of the server's variables. An empty one counts as unset.
func variable(name string) string { return strings.TrimSpace(os.Getenv(prefix + name)) }

// readVariables lays the environment over s.
func (s *settings) readVariables() error {
	return eachVariable(reflect.TypeFor[settings](), nil, func(name string, kind reflect.Kind, path []string) error {
		text := variable(name)
		var value any = text
		switch {
		case text == "", kind == reflect.Bool && text != "true" && text != "false": // only these two words move a flag
			return nil
		case kind == reflect.Bool:
			value = text == "true"
		case kind == reflect.Slice:
			value = append([]string{}, rules.SplitList(text)...)
		case kind != reflect.String:
			number, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return fmt.Errorf("%s%s is %.40q; give a whole number, with no unit", prefix, name, text)
			}
			value = number
		}
		err := s.merge(nest(path, value))
		if bad, ok := errors.AsType[*mcp.BadArgument](err); ok {
			return fmt.Errorf("%s%s %s", prefix, name, bad.Problem)
		}
		return err
	})
}

func eachVariable(t reflect.Type, path []string, visit func(name string, kind reflect.Kind, path []string) error) (err error) {
	for _, field := range reflect.VisibleFields(t) {
		under := append(slices.Clip(path), field.Tag.Get("json"))
		if name := field.Tag.Get("env"); name != "" {
			err = errors.Join(err, visit(name, field.Type.Kind(), under))
		} else if field.Type.Kind() == reflect.Struct && !field.Anonymous {
			err = errors.Join(err, eachVariable(field.Type, under, visit))
		}
	}
	return err
}

// object is a JSON object.
type object = map[string]any

// merge checks a part of the configuration and lays it over s. A list is replaced whole.
func (s *settings) merge(patch object) error {
	data, _ := json.Marshal(patch) // plain data
	return mcp.Decode(data, s, false)
}

// nest puts a value at the end of a path that is not empty.
func nest(path []string, value any) object {
	if len(path) > 1 {
		value = nest(path[1:], value)
	}
	return object{path[0]: value}
}

// treeOf returns a struct as JSON has it.
func treeOf(value any) (tree object) {
	data, _ := json.Marshal(value) // plain data
	_ = json.Unmarshal(data, &tree)
	return tree
}

// at returns the object at a path of keys.
func at(tree object, path ...string) object {
	for _, key := range path {
		tree, _ = tree[key].(object)
	}
	return tree
}

func sections() []string {
	return []string{"security", "logging", "sessions", "output", "display", "context", "lifecycle", "terminalViewer"}
}
