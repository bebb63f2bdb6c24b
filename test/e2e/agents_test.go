package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

// withSSHAgent starts an agent that holds the new key ~/.ssh/id, and sets git's identity.
func withSSHAgent(t *testing.T, f *harness.Fixture) {
	socket := f.Root + "/agent"
	agent := f.Program(testenv.Program(t, "ssh-agent"), "-D", "-a", socket)
	f.Must(agent.Start())
	t.Cleanup(func() {
		_ = agent.Process.Kill()
		_ = agent.Wait()
	})
	harness.Eventually(t, "the agent listens", func() bool { return f.Exists(socket) })
	f.Env = append(f.Env, "SSH_AUTH_SOCK="+socket)
	f.Shell(`mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -C dummy -f ~/.ssh/id; ssh-add -q ~/.ssh/id
		git config --global user.name Tester; git config --global user.email tester@mock.test`)
}

// serveSSH runs the real sshd for each connection to an address that only the proxy leads to. It accepts ~/.ssh/id.
func serveSSH(t *testing.T, f *harness.Fixture) (address string) {
	sshd := testenv.Program(t, "/usr/sbin/sshd")
	f.Shell("ssh-keygen -q -t ed25519 -N '' -f ../outside/host")
	config := f.Write(f.Outside+"/sshd_config", fmt.Sprintf(
		"HostKey %s/host\nAuthorizedKeysFile %s/.ssh/id.pub\nStrictModes no\nUsePAM no\nPermitUserRC no\nSetEnv HOME=%[1]s\n", f.Outside, f.Home))
	argv := []string{sshd, "-i", "-f", config, "-E", f.Outside + "/sshd.log"}
	if os.Geteuid() == 0 { // root's sshd wants a directory in /run, which it gets in a mount namespace of its own
		argv = append([]string{"unshare", "-m", "sh", "-c", `mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"`, "sh"}, argv...)
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)})
	f.Must(err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			socket, _ := conn.File() // without it, the client finds the connection closed
			cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
			cmd.Stdin, cmd.Stdout = socket, socket
			_ = cmd.Run()
			socket.Close()
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestGitPushesOverSSHWithTheAgent(t *testing.T) {
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		if slices.Contains(flags, "host") { // it has no proxy
			return
		}
		withSSHAgent(t, f)
		address := serveSSH(t, f)
		host, port, _ := net.SplitHostPort(address)
		account, err := user.Current()
		f.Must(err)
		f.Write(f.Home+"/.ssh/config", "Include hosts\n")
		f.Write(f.Home+"/.ssh/hosts", fmt.Sprintf(
			"Host forge\n\tHostName %s\n\tPort %s\n\tUser %s\n\tIdentitiesOnly yes\n\tIdentityFile ~/.ssh/id\n\tSetEnv TOKEN=%s\n",
			host, port, account.Username, dummyLogin))
		f.Shell(`git init -q --bare ../outside/repo.git; printf '[safe]\ndirectory = *\n' >../outside/.gitconfig`)
		work := "cd /tmp && git clone -q forge:" + f.Outside + "/repo.git && cd repo && git commit -q --allow-empty -m pushed && git push -q origin HEAD"
		allowed := append(slices.Clone(flags), "--ssh-agent", "--allow-host", address)

		harness.Contains(t, f.Run(run(allowed, "-c", work)...).Stderr, "Host key verification failed")
		f.Write(f.Home+"/.ssh/known_hosts", fmt.Sprintf("[%s]:%s %s", host, port, f.Read(f.Outside+"/host.pub")))
		harness.Contains(t, f.Run(run(flags, "--ssh-agent", "--allow-host", "other.test", "-c", work)...).Stderr, "--allow-host "+address)

		result, receipt := f.RunWithReceipt(append(allowed, "-c", work+" && ssh -G forge")...)
		harness.Contains(t, f.Shell("git -C ../outside/repo.git log --all")+result.Stderr, "pushed")
		lacks(t, result.Stdout, dummyLogin)
		if used := receipt.CredentialsUsed; len(used) != 1 || !strings.Contains(f.Shell("ssh-add -l"), used[0].SignedWith+" ") {
			t.Errorf("the receipt has %+v; %+v", used, result)
		}
	})
}

func TestTheAgentSignsAndDoesNothingElse(t *testing.T) {
	f := fixture(t)
	withSSHAgent(t, f)
	f.Shell(`git init -q; git config --global gpg.format ssh; git config --global commit.gpgsign true
		echo "tester@mock.test $(cat ~/.ssh/id.pub)" >../outside/signers`)
	for _, key := range []string{"'~/.ssh/id'", "~/.ssh/id.pub", `"key::$(cat ~/.ssh/id.pub)"`} {
		f.Shell("git config --global user.signingkey " + key)
		f.Succeed("run", "--ssh-agent", "--", "git", "commit", "--allow-empty", "-m", "signed")
		f.Shell("git -c gpg.ssh.allowedSignersFile=../outside/signers verify-commit HEAD")
	}
	before := f.Shell("ssh-add -l")
	for _, command := range []string{"ssh-add -D", "ssh-keygen -q -N '' -t ed25519 -f /tmp/new && ssh-add /tmp/new", "cat " + f.Home + "/.ssh/id"} {
		if r := f.Run("run", "--ssh-agent", "-c", command); r.Code == 0 || f.Shell("ssh-add -l") != before {
			t.Errorf("%s: %+v", command, r)
		}
	}
	if r := f.Run("run", "--", "ssh-add", "-l"); r.Code == 0 {
		t.Errorf("the agent was reached with no flag: %+v", r)
	}
	f.Env = append(f.Env, "SSH_AUTH_SOCK=")
	harness.Contains(t, f.Run("run", "--ssh-agent", "--", "true").Stderr, "SSH_AUTH_SOCK is not set")
}

func TestGnuPGSignsAndDoesNotDecrypt(t *testing.T) {
	testenv.Program(t, "gpg")
	f := fixture(t)
	t.Cleanup(func() { f.Shell("gpgconf --kill gpg-agent") })
	f.Shell(`gpg -q --batch --passphrase '' --quick-generate-key 'Tester <tester@mock.test>' future-default default never
		git init -q; git config --global user.name Tester; git config --global user.email tester@mock.test
		git config --global commit.gpgsign true
		echo dummy | gpg -q -e -r tester@mock.test >sealed; gpg -q -d sealed; gpgconf --kill gpg-agent`)
	result, receipt := f.RunWithReceipt("--ssh-agent", "-c", "git commit --allow-empty -m signed && git verify-commit HEAD")
	if result.Code != 0 || len(receipt.CredentialsUsed) != 1 || receipt.CredentialsUsed[0].Name != "gpg-agent" {
		t.Fatalf("%+v, with %+v", result, receipt.CredentialsUsed)
	}
	f.Shell("git verify-commit HEAD")
	for _, command := range []string{"gpg --batch -d sealed", "gpg --batch --export-secret-keys"} {
		if r := f.Run("run", "--ssh-agent", "-c", command); r.Stdout != "" {
			t.Errorf("%s: %+v", command, r)
		}
	}
}
