package wire

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/broker"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/prestart"
	"bulkhead/internal/seccomp"
)

// InitArg is the one argument with which the binary runs as a sandbox's init.
const InitArg = prestart.InitArg

// StdinFD is where a backend hands the init backends.Spec.Stdin.
const StdinFD = 3

// Config tells the init what the backend has set up and what is left to do.
type Config struct {
	Plan mounts.Plan

	Confine   bool // drop capabilities, and apply Landlock and seccomp
	Mounted   bool // the sandbox has a root of its own, made from Plan
	Render    bool // and the init is to make it
	HostProc  bool // with the host's /proc, since it has no process namespace
	OwnNet    bool // it has a network namespace
	OpenNet   bool // it may use the host's network
	Root      bool // the host sees its processes as root, the owner of /proc and of the devices
	Anonymous bool // policy.Policy.Anonymous
	Stdin     bool // StdinFD is open

	// Broker is set if the init was started by one, which stands in for the namespaces.
	Broker *broker.Config `json:",omitempty"`
	// Landlock, if set, is the newest ABI to apply: the one that the broker's own confinement was made for.
	Landlock int `json:",omitempty"`

	FileSize int64 // the largest file that a command may write; zero for any

	TempParent string // where a sandbox that is not Mounted makes its temporary directory
	Home       string // made if it is missing
	Path       string // searched for bash
}

// Evidence is what the init read back from the kernel, on the thread that starts commands, once it was confined.
type Evidence struct {
	PID          int
	Namespaces   map[string]string // "mnt" to "mnt:[4026531841]"
	NoNewPrivs   bool
	Capabilities bool // any at all
	Landlock     int  // the ABI applied, or 0
	LandlockGap  string
	Filters      []seccomp.Filter
	Brokered     bool   // the broker has taken over the calls that are trapped
	MountFault   string // how the mounts differ from the plan
	OwnedFiles   string // a kernel file of the host's whose mode commands could change
	Temp         string // the temporary directory made under Config.TempParent
}

// Failure is why a call failed.
type Failure struct {
	Code    string
	Message string
	Fix     string `json:",omitempty"` // what to do instead, where only the init knows
}

func (f *Failure) Error() string { return f.Message }

// Codes of a Failure.
const (
	Unsupported   = "unsupported" // the host does not allow this kind of sandbox
	Changed       = "changed"     // a path was replaced while the sandbox was being set up
	NoMounts      = "no_mounts"   // the host gives a user namespace, and allows no mounting in it
	NoOverlay     = "no_overlay"
	BadDir        = "bad_cwd"
	NotFound      = "not_found"
	NotExecutable = "not_executable"
)

// Endpoint is what one of a process's standard descriptors is joined to.
type Endpoint int

// The endpoints. Null and Inherited are for stdin only, and Merged for stderr.
const (
	Pipe Endpoint = iota
	Null
	Terminal
	Inherited
	Merged
)

// Start describes a process. Its piped stdin is stream id, and its keyboard is stream id+1.
type Start struct {
	Argv   Strings // an empty first word stands for the default shell
	Env    Strings
	Dir    []byte
	Stdin  Endpoint
	Stdout Endpoint
	Stderr Endpoint
	Size   Size
	// Plain leaves the terminal's newlines alone, for output on its way to a terminal that translates them itself.
	Plain bool
	// Gated gives the process a pipe as descriptor 3, through which Script arrives.
	Gated bool
	// State asks for a file whose contents come back in Exit.
	State bool
	// Detach lets the process outlive the server. Only an init that confines nothing honours it.
	Detach bool
}

// Started is the answer to Launch.
type Started struct {
	PID       int
	StatePath string
}

// Controlling returns the descriptor that is the process's controlling terminal, and so has a keyboard, or 0 for none.
func (s Start) Controlling() (fd int) {
	if s.Plain {
		return 0
	}
	return 1 + slices.Index([]Endpoint{s.Stdout, s.Stderr}, Terminal)
}

// Size is a terminal's size.
type Size struct{ Cols, Rows int }

// Exit is how a process ended.
type Exit struct {
	Code      int
	Signal    int
	CPU       time.Duration
	MaxRSS    int64
	InputRead int64 // how much of its piped stdin it consumed
	State     []byte
}

// Target names the process that a call is about.
type Target struct {
	Process uint32
	// Sent is how many bytes of input the server has written; they may still be on their way to the process.
	Sent int64
	// Alone leaves out a process that waits for other things as well, as an event loop does while it works.
	Alone bool `json:",omitempty"`
}

// StopTree ends a process and all its descendants: asked at once, and killed after Grace.
type StopTree struct {
	Process uint32
	Grace   time.Duration
}

// Program is the process in a terminal's foreground.
type Program struct {
	Echo   bool // the terminal shows what is typed
	Lines  bool // and hands it over a line at a time
	PID    int  // 0 when no one process could be singled out
	Parent int
	Leader int // of its session
	Name   string
	Path   string
}

// Strings survive JSON byte for byte, as arguments and variables must. None may hold a NUL.
type Strings []string

// MarshalJSON implements json.Marshaler.
func (s Strings) MarshalJSON() ([]byte, error) {
	var joined []byte
	for _, item := range s {
		joined = append(append(joined, item...), 0)
	}
	return json.Marshal(joined)
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Strings) UnmarshalJSON(data []byte) error {
	var joined []byte
	err := json.Unmarshal(data, &joined)
	items := strings.Split(string(joined), "\x00")
	*s = items[:len(items)-1]
	return err
}

// Prime has encoding/json study the types of these values. That is most of the cost of a type's first message, and can be
// paid while waiting for something else.
func Prime(values ...any) {
	for _, value := range values {
		_, _ = json.Marshal(value)
	}
}
