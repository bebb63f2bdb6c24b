package keyagent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"

	"bulkhead/internal/atomicfile"
)

const gnupgVariable = "BULKHEAD_GPG_AGENT"

// Run runs a program on the host with some input, and returns its output.
type Run func(ctx context.Context, argv []string, input string) (string, error)

// GnuPG starts the user's gpg-agent if need be, and returns its restricted socket. It fills home, for commands to use as
// GNUPGHOME, with the public halves of the user's own keys.
func GnuPG(ctx context.Context, run Run, home string) (Agent, error) {
	var err error
	ask := func(argv ...string) (output string) {
		const noInput = ""
		if err == nil {
			output, err = run(ctx, argv, noInput)
		}
		return output
	}
	own := fingerprints(ask("gpg", "--batch", "--with-colons", "--list-secret-keys"))
	if err == nil && len(own) == 0 {
		return Agent{}, errors.New("gpg has no secret key")
	}
	keyring := ask(append([]string{"gpg", "--batch", "--no-armor", "--export"}, own...)...)
	ask("gpgconf", "--launch", "gpg-agent")
	escaped := strings.TrimSpace(ask("gpgconf", "--list-dirs", "agent-extra-socket"))
	options := ask("gpgconf", "--list-options", "gpg")
	if err != nil {
		return Agent{}, err
	}
	socket, err := url.PathUnescape(escaped)
	if err != nil {
		socket = escaped // newer versions do not escape a single name
	}

	settings := "no-autostart\n" + defaultKey(options)
	for _, fingerprint := range own {
		settings += "trusted-key " + fingerprint + "\n"
	}
	err = writeAll(home, map[string]string{
		"pubring.gpg": keyring,
		"gpg.conf":    settings,
		// Sandboxes share the directory, so in place of a socket it has a file that leads each to its own.
		"S.gpg-agent": "%Assuan%\nsocket=${" + gnupgVariable + "}\n",
	})
	return Agent{Name: "gpg-agent", Variable: gnupgVariable, socket: socket, filter: filterAssuan}, err
}

// fingerprints returns those of the primary keys in a listing with colons.
func fingerprints(listing string) (found []string) {
	const fingerprintField = 9
	previous := ""
	for line := range strings.Lines(listing) {
		fields := strings.Split(line, ":")
		if fields[0] == "fpr" && previous == "sec" && len(fields) > fingerprintField {
			found = append(found, fields[fingerprintField])
		}
		previous = fields[0]
	}
	return found
}

// defaultKey returns the line of gpg.conf that chooses the signing key, given gpgconf's list of options.
func defaultKey(options string) string {
	for line := range strings.Lines(options) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		escaped, isSet := strings.CutPrefix(fields[len(fields)-1], `"`)
		if key, err := url.PathUnescape(escaped); fields[0] == "default-key" && isSet && err == nil {
			return "default-key " + key + "\n"
		}
	}
	return ""
}

// writeAll writes files in a directory that commands can change.
func writeAll(dir string, files map[string]string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, text := range files {
		if err := atomicfile.WriteIn(root, name, []byte(text), 0o600); err != nil {
			return fmt.Errorf("%w; remove %s", err, dir)
		}
	}
	return nil
}

// signingCommands are those that gpg needs in order to sign. The restricted socket by itself would also decrypt.
var signingCommands = []string{
	"AGENT_ID", "BYE", "GETINFO", "HAVEKEY", "KEYINFO", "NOP", "OPTION", "PKSIGN", "RESET", "SETHASH", "SETKEYDESC", "SIGKEY",
}

// longestAssuanLine is the protocol's limit, with the line's end.
const longestAssuanLine = 1002

// filterAssuan takes turns as the protocol does: a command, then the agent's lines up to OK or ERR. Among those the agent
// may make an inquiry, which the client answers with lines up to END or CAN.
func filterAssuan(client, agent io.ReadWriter, signed func(key string)) error {
	fromClient, fromAgent := bufio.NewReaderSize(client, longestAssuanLine), bufio.NewReaderSize(agent, longestAssuanLine)
	key := ""
	for {
		if err := relayReply(client, agent, fromClient, fromAgent); err != nil { // the first is the greeting
			return err
		}
		line, verb, err := readAssuanLine(fromClient)
		for err == nil && !slices.Contains(signingCommands, verb) {
			const forbidden = "ERR 67109115 Forbidden <Bulkhead allows only signing>\n"
			if _, err = io.WriteString(client, forbidden); err == nil {
				line, verb, err = readAssuanLine(fromClient)
			}
		}
		if err != nil {
			return err
		}
		switch verb {
		case "SIGKEY":
			key = fmt.Sprintf("%.40s", strings.TrimSpace(line[len(verb):]))
		case "PKSIGN":
			signed(key)
		}
		if _, err := io.WriteString(agent, line); err != nil {
			return err
		}
	}
}

func relayReply(client, agent io.Writer, fromClient, fromAgent *bufio.Reader) error {
	for {
		line, verb, err := readAssuanLine(fromAgent)
		if err == nil {
			_, err = io.WriteString(client, line)
		}
		if err == nil && verb == "INQUIRE" {
			err = relayAnswer(agent, fromClient)
		}
		if err != nil || verb == "OK" || verb == "ERR" {
			return err
		}
	}
}

func relayAnswer(agent io.Writer, fromClient *bufio.Reader) error {
	for {
		line, verb, err := readAssuanLine(fromClient)
		if err != nil {
			return err
		}
		if verb != "D" && verb != "END" && verb != "CAN" {
			return errors.New("a command in place of an answer")
		}
		if _, err := io.WriteString(agent, line); err != nil || verb != "D" {
			return err
		}
	}
}

// readAssuanLine returns a line with its end, and its first word.
func readAssuanLine(from *bufio.Reader) (line, verb string, err error) {
	raw, err := from.ReadSlice('\n')
	if err != nil {
		return "", "", err
	}
	line = string(raw)
	return line, line[:strings.IndexAny(line, " \r\n")], nil
}
