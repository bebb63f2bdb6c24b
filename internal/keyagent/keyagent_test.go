package keyagent

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

// script is one end of a connection that says what it was given, and keeps what it hears.
type script struct {
	io.Reader
	heard bytes.Buffer
}

func (s *script) Write(p []byte) (int, error) { return s.heard.Write(p) }

func saying(text string) *script { return &script{Reader: strings.NewReader(text)} }

func framed(messages ...string) string {
	var out bytes.Buffer
	for _, message := range messages {
		_ = writeSSHMessage(&out, []byte(message))
	}
	return out.String()
}

func TestTheSSHAgentHearsOnlyListAndSign(t *testing.T) {
	const list, sign, bind = "\x0b", "\x0d\x00\x00\x00\x03key", "\x1b\x00\x00\x00\x18session-bind@openssh.com"
	const add, removeAll, lock, loadProvider, otherExtension = "\x11key", "\x13", "\x16word", "\x14path", "\x1b\x00\x00\x00\x05query"
	client := saying(framed(list, add, removeAll, lock, loadProvider, otherExtension, bind, sign))
	agent := saying(framed("a", "b", "c"))
	var keys []string
	_ = filterSSH(client, agent, func(key string) { keys = append(keys, key) })
	if got := agent.heard.String(); got != framed(list, bind, sign) {
		t.Errorf("the agent heard %q", got)
	}
	if got := client.heard.String(); got != framed("a", "\x05", "\x05", "\x05", "\x05", "\x05", "b", "c") {
		t.Errorf("the client heard %q", got)
	}
	if len(keys) != 1 || !strings.HasPrefix(keys[0], "SHA256:") {
		t.Errorf("signatures: %q", keys)
	}
}

func TestTheGnuPGAgentHearsOnlyOfSigning(t *testing.T) {
	client := saying("PKDECRYPT\nexport_key A\nSIGKEY ABC\nPKSIGN\nEND\nDELETE_KEY ABC\nPKSIGN\nPKDECRYPT\n")
	agent := saying("OK hello\nOK\nINQUIRE PINENTRY_LAUNCHED\nD signature\nOK\nINQUIRE MORE\n")
	var keys []string
	_ = filterAssuan(client, agent, func(key string) { keys = append(keys, key) })
	if got := agent.heard.String(); got != "SIGKEY ABC\nPKSIGN\nEND\nPKSIGN\n" {
		t.Errorf("the agent heard %q", got)
	}
	if got := client.heard.String(); strings.Count(got, "Forbidden") != 3 || !strings.Contains(got, "D signature\nOK\n") || keys[0] != "ABC" {
		t.Errorf("the client heard %q, and the keys are %q", got, keys)
	}
}

func FuzzFilters(f *testing.F) {
	f.Add("NOP\nPKDECRYPT\n")
	f.Add(framed("\x0d\xff\xff\xff\xff", "\x13"))
	f.Fuzz(func(t *testing.T, input string) {
		agent := saying(strings.Repeat("OK\n", 64))
		_ = filterAssuan(saying(input), agent, func(string) {})
		if heard := "\n" + strings.ToUpper(agent.heard.String()); strings.Contains(heard, "\nPKDECRYPT") {
			t.Errorf("the agent heard %q", heard)
		}
		agent = saying(strings.Repeat(framed("\x06"), 64))
		_ = filterSSH(saying(input), agent, func(string) {})
		for agent.heard.Len() > 0 {
			if message, err := readSSHMessage(&agent.heard); err != nil || !allowsSSH(message) {
				t.Fatalf("the agent heard %q: %v", message, err)
			}
		}
	})
}
