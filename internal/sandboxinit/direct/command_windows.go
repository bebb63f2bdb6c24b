package direct

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf16"

	"golang.org/x/sys/windows"

	"bulkhead/internal/sandboxinit/wire"
)

// maxText leaves room for the shell's own name in the 8,191 characters that it takes.
const maxText = 8000

func command(start wire.Start) (*exec.Cmd, error) {
	// Suspended, so that it is in its job before it can start a child. Its console is its own, and hidden.
	cmd := &exec.Cmd{Args: start.Argv, SysProcAttr: &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NO_WINDOW}}
	if start.Argv[0] != "" {
		var err error
		cmd.Path, err = lookPath(start)
		// Windows hands a batch file to cmd.exe, for which no quoting keeps these characters plain.
		if slices.Contains([]string{".bat", ".cmd"}, strings.ToLower(filepath.Ext(cmd.Path))) && strings.ContainsAny(strings.Join(start.Argv, ""), "&|<>^%\"\r\n") {
			err = failure(wire.Unsupported, `%s is a batch file, so cmd.exe would act on the & | < > ^ %% " or line break in its arguments; give the command as shell text`, cmd.Path)
		}
		return cmd, err
	}
	text := strings.TrimSpace(start.Argv[len(start.Argv)-1])
	if strings.ContainsAny(text, "\r\n") || len(utf16.Encode([]rune(text))) > maxText {
		return nil, failure(wire.Unsupported, "cmd.exe takes one line of at most %d characters; join commands with &&, or put them in a .cmd file", maxText)
	}
	system, err := windows.GetSystemDirectory()
	cmd.Path = filepath.Join(system, "cmd.exe")
	cmd.SysProcAttr.CmdLine = syscall.EscapeArg(cmd.Path) + ` /d /s /c "` + text + `"` // no AutoRun, and all between the quotes as it is
	return cmd, err
}

func openTerminal(wire.Start) (master, slave *os.File, err error) {
	return nil, nil, failure(wire.Unsupported, "Bulkhead has no terminals on Windows; run the command without pty, and send its input through stdin")
}

// No process has a terminal for these two to act on.

func resize(*os.File, wire.Size) {}

func modes(*os.File) (echo, lines bool) { return false, true }
