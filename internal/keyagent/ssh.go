// Package keyagent lets a sandbox ask the user's SSH and GnuPG agents for signatures, and for nothing else.
//
// The sandbox's init listens on a Unix socket for each agent, and tunnels connections to the server. Agent.Serve passes on
// the requests that list keys or sign, and refuses those that would add, remove, export or decrypt. SSHConfig and
// GnuPG set the clients up inside.
package keyagent

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
)

// Agent is an agent on the host.
type Agent struct {
	// Name is what receipts call it.
	Name string
	// Variable is the one through which clients inside find its socket.
	Variable string

	socket string
	filter func(client, agent io.ReadWriter, signed func(key string)) error
}

// Serve joins a connection from the sandbox to the agent, until either or ctx ends. It closes client.
// signed hears of each request for a signature before it is passed on, with the fingerprint or keygrip of its key.
func (a Agent) Serve(ctx context.Context, client io.ReadWriteCloser, signed func(key string)) {
	defer client.Close()
	agent, err := new(net.Dialer).DialContext(ctx, "unix", a.socket)
	if err != nil {
		return // the client reports an agent that hangs up as one that is not running
	}
	defer agent.Close()
	defer context.AfterFunc(ctx, func() { agent.Close() })()
	_ = a.filter(client, agent, signed) // every connection ends with an error, if only EOF
}

// SSH returns the agent that SSH_AUTH_SOCK names.
func SSH() (Agent, error) {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if socket == "" {
		return Agent{}, errors.New("SSH_AUTH_SOCK is not set in Bulkhead's environment")
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return Agent{}, fmt.Errorf("no agent answers at SSH_AUTH_SOCK: %w", err)
	}
	conn.Close()
	return Agent{Name: "ssh-agent", Variable: "SSH_AUTH_SOCK", socket: socket, filter: filterSSH}, nil
}

// The kinds of message in the SSH agent protocol that matter here.
const (
	sshFailure        = 5
	sshListIdentities = 11
	sshSign           = 13
	sshExtension      = 27
)

// longestSSHMessage is OpenSSH's own limit.
const longestSSHMessage = 256 << 10

func filterSSH(client, agent io.ReadWriter, signed func(key string)) error {
	for {
		request, err := readSSHMessage(client)
		if err != nil {
			return err
		}
		reply := []byte{sshFailure}
		if allowsSSH(request) {
			if request[0] == sshSign {
				sum := sha256.Sum256(firstField(request))
				signed("SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:]))
			}
			if err := writeSSHMessage(agent, request); err != nil {
				return err
			}
			if reply, err = readSSHMessage(agent); err != nil {
				return err
			}
		}
		if err := writeSSHMessage(client, reply); err != nil {
			return err
		}
	}
}

func allowsSSH(request []byte) bool {
	// Binding a connection to a server only restricts it, and keys that are limited to certain hosts need it.
	binds := request[0] == sshExtension && string(firstField(request)) == "session-bind@openssh.com"
	return request[0] == sshListIdentities || request[0] == sshSign || binds
}

// firstField returns the string that follows a message's kind, or nil if there is none.
func firstField(message []byte) []byte {
	const start = 1 + 4
	if len(message) < start {
		return nil
	}
	length := binary.BigEndian.Uint32(message[1:])
	if uint64(length) > uint64(len(message)-start) {
		return nil
	}
	return message[start : start+length]
}

// readSSHMessage returns a message that is not empty.
func readSSHMessage(from io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(from, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length == 0 || length > longestSSHMessage {
		return nil, fmt.Errorf("a message of %d bytes", length)
	}
	message := make([]byte, length)
	_, err := io.ReadFull(from, message)
	return message, err
}

func writeSSHMessage(to io.Writer, message []byte) error {
	_, err := to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
	return err
}
