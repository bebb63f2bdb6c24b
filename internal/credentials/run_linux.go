package credentials

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/backends/launch"
	"bulkhead/internal/headtail"
	"bulkhead/policy"
)

// runTimeout leaves time for a person to unlock a password manager.
const runTimeout = 2 * time.Minute

// Runner returns a Host.Run for a policy with absolute paths. It obeys nothing that a sandbox can write: programs come from
// the rest of PATH, and start in the root directory, where they find no project's settings.
//
// What a program says on stderr may hold a secret, so an error has only its exit status.
func Runner(p policy.Policy) func(ctx context.Context, argv []string, input string) (string, error) {
	return func(ctx context.Context, argv []string, input string) (string, error) {
		program, err := launch.FindProgram(argv[0], p)
		if err != nil {
			return "", err
		}
		for _, arg := range argv[1:] { // as in `sh /project/token.sh`
			if filepath.IsAbs(arg) && isWritable(p, arg) {
				return "", fmt.Errorf("%s could have been written by a sandbox", arg)
			}
		}
		ctx, cancel := context.WithTimeout(ctx, runTimeout)
		defer cancel()
		output := &headtail.Buffer{HeadLimit: mostSourceBytes}
		cmd := exec.CommandContext(ctx, program, argv[1:]...)
		cmd.Args[0] = argv[0] // a version manager's shim goes by the name that it was called by
		cmd.Dir = "/"
		cmd.Env = append(withoutRepository(os.Environ()), "PATH="+launch.TrustedPath(p), "PWD=/", "GIT_TERMINAL_PROMPT=0")
		cmd.Stdin = strings.NewReader(input)
		cmd.Stdout = output
		cmd.WaitDelay = time.Second // it may leave an agent behind that keeps its output open
		if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return "", fmt.Errorf("the command %s failed (%w), and run by itself it will say why", argv[0], cmp.Or(ctx.Err(), err))
		}
		head, _, _ := output.Ends()
		return string(head), nil
	}
}

// withoutRepository drops the variables that would lead git to the workspace's repository, as they do in a hook.
func withoutRepository(environ []string) []string {
	return slices.DeleteFunc(environ, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "GIT_DIR" || name == "GIT_COMMON_DIR" || name == "GIT_WORK_TREE"
	})
}
