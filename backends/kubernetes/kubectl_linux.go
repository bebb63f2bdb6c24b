package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"bulkhead/backends"
	"bulkhead/backends/kubernetes/agent"
	"bulkhead/backends/launch"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// askWithin bounds one request to the cluster, with the login that may precede it.
const askWithin = time.Minute

// kubectl reaches one pod.
type kubectl struct {
	path, pod  string
	env, flags []string
}

func findKubectl(ctx context.Context, p policy.Policy, pod string) (*kubectl, error) {
	path, err := launch.FindProgram("kubectl", p)
	if err != nil {
		return nil, unavailable("install kubectl outside the workspace, writable by its owner alone", "%v", err)
	}
	k := &kubectl{path: path, pod: pod, env: os.Environ()}
	// A kubeconfig names programs to log in with, so neither it nor they may come from where a sandbox can write.
	// Nor may its keys be copied into the pod.
	copied := func(path string) bool {
		return slices.ContainsFunc(append([]string{p.Workspace}, p.Read...), func(tree string) bool {
			return policy.Beneath(path, tree) || policy.Beneath(mounts.RealPath(path), mounts.RealPath(tree))
		})
	}
	configs := slices.DeleteFunc(filepath.SplitList(os.Getenv("KUBECONFIG")), func(path string) bool { return path == "" })
	if usual := filepath.Join(os.Getenv("HOME"), ".kube/config"); len(configs) == 0 {
		if _, err := os.Stat(usual); err == nil {
			configs = []string{usual}
		}
	}
	for i := range configs {
		if configs[i], err = filepath.Abs(configs[i]); err != nil || copied(configs[i]) {
			return nil, unavailable("move it elsewhere", "the kubeconfig %s is in the workspace or a --read path, where commands could read or change it", configs[i])
		}
	}
	k.env = append(k.env, "KUBECONFIG="+strings.Join(configs, ":"), "PATH="+launch.TrustedPath(p), "KUBERC=off")

	// The user may switch context while the pod lives. Inside a cluster there is none, and this fails.
	current, err := k.run(ctx, nil, "config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace} {.current-context}")
	if namespace, name, ok := strings.Cut(string(current), " "); ok && err == nil {
		k.flags = []string{"--context=" + name, "--namespace=" + cmp.Or(namespace, "default")}
	}
	return k, nil
}

func unavailable(fix, format string, args ...any) error {
	return &backends.Unavailable{Gap: backends.Gap{Reason: fmt.Sprintf(format, args...), Fix: fix}}
}

func (k *kubectl) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, k.path, slices.Concat(k.flags, args)...)
	cmd.Env, cmd.Dir, cmd.WaitDelay = k.env, "/", time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the terminal's Ctrl-C
	// The whole group, since kubectl may be a wrapper script.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func (k *kubectl) exec(ctx context.Context, container string, argv ...string) *exec.Cmd {
	return k.command(ctx, append([]string{"exec", "--stdin", "--quiet", "--container=" + container, k.pod, "--"}, argv...)...)
}

// run returns kubectl's output. prepare, if not nil, adjusts the command.
func (k *kubectl) run(ctx context.Context, prepare func(*exec.Cmd), args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, askWithin)
	defer cancel()
	cmd := k.command(ctx, args...)
	if prepare != nil {
		prepare(cmd)
	}
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, errors.New(cmp.Or(complaint(exit.Stderr), "the cluster did not answer"))
	}
	return out, err
}

// complaint is kubectl's last line, without the log of its retries.
func complaint(stderr []byte) string {
	lines := slices.DeleteFunc(strings.Split(string(stderr), "\n"), func(line string) bool {
		return strings.Contains(line, ".go:") && strings.Contains(line, "] ")
	})
	return plain(strings.Join(lines, " "))
}

// janitor deletes the pod when the server is done with it, or dies.
type janitor struct {
	cmd  *exec.Cmd
	hold *os.File
}

func (k *kubectl) hireJanitor() (*janitor, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	cmd := k.command(context.Background(), "delete", "pod", k.pod, "--wait=false", "--ignore-not-found")
	cmd.Path, cmd.Args, cmd.Stdin = launch.Self, append([]string{"bulkhead", agent.Arg, agent.Afterwards}, cmd.Args...), r
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return &janitor{cmd: cmd, hold: w}, nil
}

// dismiss waits a little for the deletion, which a server's own container may not outlive.
func (j *janitor) dismiss() {
	_ = j.hold.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer time.AfterFunc(askWithin, func() { _ = j.cmd.Process.Kill() }).Stop()
		_ = j.cmd.Wait() // a pod that cannot be deleted still ends, with its init
	}()
	select {
	case <-done:
	case <-time.After(3 * time.Second):
	}
}

func (k *kubectl) create(ctx context.Context, manifest object, j *janitor) (created pod, err error) {
	body, _ := json.Marshal(manifest) // plain data
	out, err := k.run(ctx, func(cmd *exec.Cmd) {
		// While kubectl holds the janitor's pipe, the deletion cannot overtake the creation.
		cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(body), []*os.File{j.hold}
	}, "create", "--filename=-", "--validate=false", "--output=json")
	if err != nil {
		return created, unavailable("check the kubeconfig's context, and that it has the rights in deploy/kubernetes", "the pod was not created: %v", err)
	}
	return created, json.Unmarshal(out, &created)
}
