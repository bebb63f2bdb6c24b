package inside

import (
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

func command(request wire.Start) (*exec.Cmd, error) {
	// It starts suspended, so that it is in its job before it can start a child. Its console is its own, and hidden.
	attributes := &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NO_WINDOW}
	cmd := &exec.Cmd{Args: request.Argv, SysProcAttr: attributes}
	if request.Argv[0] != "" {
		var err error
		cmd.Path, err = findProgram(request)
		// Windows hands a batch file to cmd.exe, for which no quoting keeps these characters plain.
		isBatch := slices.Contains([]string{".bat", ".cmd"}, strings.ToLower(filepath.Ext(cmd.Path)))
		if isBatch && strings.ContainsAny(strings.Join(request.Argv, ""), "&|<>^%\"\r\n") {
			err = unsupported("give the command as shell text",
				`%s is a batch file, so cmd.exe would act on the & | < > ^ %% " or line break in its arguments`, cmd.Path)
		}
		return cmd, err
	}
	text := strings.TrimSpace(request.Argv[len(request.Argv)-1])
	if strings.ContainsAny(text, "\r\n") || len(utf16.Encode([]rune(text))) > maxText {
		return nil, unsupported("join commands with &&, or put them in a .cmd file",
			"cmd.exe takes one line of at most %d characters", maxText)
	}
	system, err := windows.GetSystemDirectory()
	cmd.Path = filepath.Join(system, "cmd.exe")
	cmd.SysProcAttr.CmdLine = syscall.EscapeArg(cmd.Path) + ` /d /s /c "` + text + `"` // no AutoRun, and all between the quotes as it is
	return cmd, err
}
