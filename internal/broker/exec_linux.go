package broker

import (
	"bytes"
	"strings"

	"golang.org/x/sys/unix"
)

// execute answers execve and execveat, whose argument vector follows the path.
func (b *broker) execute(c *call, t target) reply {
	// The kernel runs no file that is open for writing, and the broker may be about to close one that it handed over.
	b.writing.Lock()
	b.writing.Unlock() //nolint:staticcheck // the wait is the point

	text, err := c.text(t)
	if err != nil || (!b.view.privateUsed.Load() && !b.view.screensReads() && !b.view.worthResolving(text)) {
		return proceed()
	}
	p, err := b.locate(c, t, text)
	if err != nil {
		return outcome(err)
	}
	defer p.close()
	granted := b.view.access(p.path)
	if granted == hidden {
		return outcome(unix.EACCES)
	}
	if granted.canRead() && t.dir == unix.AT_FDCWD {
		// The kernel would look for the interpreter in the host's /tmp, or tell it the script's path on the host.
		if line := interpreterLine(p); len(line) > 0 && (p.diverted || b.view.worthResolving(line[0])) {
			return b.executeScript(c, t, append(line, text), p.diverted)
		}
	}
	if !p.diverted {
		return proceed()
	}
	return b.retryAt(c, t, p)
}

// interpreterLine returns the interpreter of an executable script, and its argument if it has one.
func interpreterLine(p place) []string {
	st, err := p.stat()
	if err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || p.name == "" || unix.Faccessat2(p.dir, p.name, unix.X_OK, 0) != nil {
		return nil
	}
	fd, err := unix.Openat(p.dir, p.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	head := make([]byte, 255) // as much as the kernel looks at
	n, _ := unix.Read(fd, head)
	return parseInterpreter(head[:max(n, 0)])
}

// parseInterpreter splits a #! line as execve(2) describes: all that follows the interpreter is one argument.
func parseInterpreter(head []byte) []string {
	line, isScript := bytes.CutPrefix(head, []byte("#!"))
	if end := bytes.IndexAny(line, "\n\x00"); end >= 0 {
		line = line[:end]
	}
	const blanks = " \t"
	text := strings.Trim(string(line), blanks)
	if !isScript || text == "" {
		return nil
	}
	end := strings.IndexAny(text, blanks)
	if end < 0 {
		return []string{text}
	}
	return []string{text[:end], strings.TrimLeft(text[end:], blanks)}
}

// executeScript does what the kernel does for a script: it runs the interpreter, with words in place of argv[0].
func (b *broker) executeScript(c *call, t target, words []string, scriptDiverted bool) reply {
	interpreter, err := b.locate(c, inCwd(0), words[0])
	if err != nil {
		return outcome(err)
	}
	interpreter.close()
	if !interpreter.diverted && !scriptDiverted {
		return proceed()
	}
	program := words[0]
	if interpreter.diverted {
		program = interpreter.path
	}
	argvArg := t.arg + 1
	rest, err := c.readArguments(c.args[argvArg])
	if err != nil {
		return outcome(err)
	}

	// The block holds the new vector, then the strings that it points to, then the program's path.
	vectorSize := (len(words) + len(rest) + 1) * c.abi.wordSize
	texts := cString(strings.Join(append(words, program), "\x00"))
	return b.detour(c, vectorSize+len(texts), func(block uint64) ([]byte, [6]uint64) {
		var vector []byte
		next := block + uint64(vectorSize)
		for _, word := range words {
			vector = c.appendWord(vector, next)
			next += uint64(len(word) + 1)
		}
		for _, pointer := range append(rest, 0) {
			vector = c.appendWord(vector, pointer)
		}
		args := c.args
		args[t.arg], args[argvArg] = next, block
		return append(vector, texts...), args
	})
}

// readArguments returns the pointers of an argument vector, but for the first.
func (c *call) readArguments(vector uint64) (pointers []uint64, err error) {
	const most = 1 << 18 // more than fit in the kernel's usual 2 MiB
	for address := vector; vector != 0; address += uint64(c.abi.wordSize) {
		data, err := c.read(address, c.abi.wordSize)
		if err != nil {
			return nil, err
		}
		pointer := c.word(data, 0)
		if pointer == 0 {
			break
		}
		if len(pointers) == most {
			return nil, unix.E2BIG
		}
		if address != vector {
			pointers = append(pointers, pointer)
		}
	}
	return pointers, nil
}
