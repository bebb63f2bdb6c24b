//go:build linux

package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"bulkhead"
	"bulkhead/policy"
)

// newProject makes a directory to work in, beside one that commands are not given.
func newProject() (project, outside string, remove func()) {
	top, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	project, outside = filepath.Join(top, "project"), filepath.Join(top, "outside")
	if err := errors.Join(os.Mkdir(project, 0o700), os.Mkdir(outside, 0o700)); err != nil {
		log.Fatal(err)
	}
	return project, outside, func() { _ = os.RemoveAll(top) }
}

func Example() {
	project, _, remove := newProject()
	defer remove()

	ctx := context.Background()
	sandbox, err := bulkhead.Open(ctx, bulkhead.Options{Profile: "workspace", Workspace: project})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer sandbox.Close()

	cmd := sandbox.Command(ctx, "tr", "a-z", "A-Z")
	cmd.Stdin = strings.NewReader("hello from inside\n")
	out, err := cmd.Output()
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Printf("%s", out)
	fmt.Println("writes were confined:", cmd.Receipt().Enforced[policy.FSWrite] != "")
	// Output:
	// HELLO FROM INSIDE
	// writes were confined: true
}

// A command can write to its workspace, and cannot read what lies beside it.
func ExampleExitError() {
	project, outside, remove := newProject()
	defer remove()
	secret := filepath.Join(outside, "secret")
	if err := os.WriteFile(secret, []byte("dummy"), 0o600); err != nil {
		fmt.Println(err)
		return
	}

	ctx := context.Background()
	sandbox, err := bulkhead.Open(ctx, bulkhead.Options{Profile: "workspace", Workspace: project})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer sandbox.Close()

	cmd := sandbox.Shell(ctx, `echo built > result && cat "$SECRET"`)
	cmd.Env = []string{"SECRET=" + secret}
	out, err := cmd.Output()
	var failure *bulkhead.ExitError
	if errors.As(err, &failure) {
		fmt.Printf("exit status %d, having read %q\n", failure.ExitCode(), out)
	}
	result, _ := os.ReadFile(filepath.Join(project, "result"))
	fmt.Printf("%s", result)
	// Output:
	// exit status 1, having read ""
	// built
}

// A command that the policy refuses does not run.
func ExampleRefusedError() {
	project, _, remove := newProject()
	defer remove()

	ctx := context.Background()
	sandbox, err := bulkhead.Open(ctx, bulkhead.Options{Profile: "workspace", Workspace: project, Block: []string{"git push"}})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer sandbox.Close()

	err = sandbox.Command(ctx, "git", "push", "origin").Run()
	var refused *bulkhead.RefusedError
	if errors.As(err, &refused) {
		fmt.Println(refused.Code, "-", refused.Receipt.Outcome.Status)
	}
	// Output:
	// blocked - refused
}
