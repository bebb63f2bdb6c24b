package rules

import (
	"path"
	"slices"
	"strings"
)

// wrapper describes a program that runs the command given after its options.
type wrapper struct {
	// short is in getopt's form: ":" follows an option that takes a value, "::"
	// one whose value is optional and attached.
	short string
	// long lists names between spaces; "=" follows one that needs a value.
	long     string
	operands int // arguments between the options and the command
}

// wrapperFor leaves out options that change how the command is found or split,
// such as env -S, so that they count as unknown.
func wrapperFor(name string) (wrapper, bool) {
	switch name {
	case "sudo":
		return wrapper{short: "AbBEHiknNPsSC:D:g:h:p:r:t:T:u:U:", long: "askpass background bell preserve-env set-home login " +
			"reset-timestamp non-interactive preserve-groups shell stdin close-from= chdir= group= host= prompt= role= type= command-timeout= user="}, true
	case "doas":
		return wrapper{short: "nsa:u:"}, true
	case "env":
		return wrapper{short: "0ivu:C:", long: "null ignore-environment debug unset= chdir= default-signal ignore-signal block-signal"}, true
	case "command":
		return wrapper{short: "pvV"}, true
	case "builtin", "nohup", "busybox":
		return wrapper{}, true
	case "exec":
		return wrapper{short: "cla:"}, true
	case "time":
		return wrapper{short: "apqvf:o:", long: "append portability quiet verbose format= output="}, true
	case "nice":
		return wrapper{short: "0123456789n:", long: "adjustment="}, true
	case "ionice":
		return wrapper{short: "tc:n:", long: "ignore class= classdata="}, true
	case "timeout":
		return wrapper{short: "fpvk:s:", long: "foreground preserve-status verbose kill-after= signal=", operands: 1}, true
	case "stdbuf":
		return wrapper{short: "i:o:e:", long: "input= output= error="}, true
	case "setsid":
		return wrapper{short: "cfw", long: "ctty fork wait"}, true
	case "xargs":
		return wrapper{short: "0oprtxa:d:E:I:L:n:P:s:e::i::l::", long: "null open-tty interactive no-run-if-empty verbose exit " +
			"eof replace max-lines arg-file= delimiter= max-args= max-procs= max-chars="}, true
	}
	return wrapper{}, false
}

type option struct{ name, value string }

// options reads the options at the head of args. It returns them, how many
// arguments they took, and the first one it does not know.
func (w wrapper) options(args []word) (found []option, n int, bad string) {
	next := func() string {
		if n == len(args) {
			return ""
		}
		n++
		return args[n-1].text
	}
	for n < len(args) && strings.HasPrefix(args[n].text, "-") {
		arg := next()
		if arg == "--" {
			break
		}
		if long, ok := strings.CutPrefix(arg, "--"); ok {
			name, value, attached := strings.Cut(long, "=")
			known := strings.Fields(w.long)
			needsValue := slices.Contains(known, name+"=")
			if !needsValue && !slices.Contains(known, name) {
				return nil, 0, arg
			}
			if needsValue && !attached {
				value = next()
			}
			found = append(found, option{name, value})
			continue
		}
		for i := 1; i < len(arg); i++ {
			name := arg[i : i+1]
			_, spec, ok := strings.Cut(w.short, name)
			if !ok || name == ":" {
				return nil, 0, arg
			}
			if !strings.HasPrefix(spec, ":") {
				found = append(found, option{name: name})
				continue
			}
			value := arg[i+1:]
			if value == "" && !strings.HasPrefix(spec, "::") {
				value = next()
			}
			found = append(found, option{name, value})
			break
		}
	}
	return found, n, ""
}

func isShell(name string) bool { return oneOf(name, "sh", "bash", "dash", "zsh", "ksh", "ash") }

// launch follows c into whatever it starts.
func (s *script) launch(c *call, stdin *word) {
	if w, ok := wrapperFor(c.name); ok {
		s.unwrap(c, w, stdin)
		return
	}
	switch name := strings.TrimSuffix(c.name, ".exe"); {
	case isShell(name):
		s.shell(c, stdin)
	case name == "eval":
		from := 0
		if len(c.args) > 0 && c.args[0].text == "--" {
			from = 1
		}
		s.payload(c, from, len(c.args))
	case name == "trap":
		if i := slices.IndexFunc(c.args, func(w word) bool { return !strings.HasPrefix(w.text, "-") }); i >= 0 {
			s.payload(c, i, i+1)
		}
	case name == "su":
		c.opaque = true
		if i := slices.IndexFunc(c.args, func(w word) bool { return oneOf(w.text, "-c", "-lc", "--command") }); i >= 0 && i+1 < len(c.args) {
			s.payload(c, i+1, i+2)
		}
	case name == "find":
		s.find(c)
	case oneOf(name, "cmd", "powershell", "pwsh"):
		s.windowsShell(c, name)
	case name == "source", c.program.text == ".":
		c.opaque = true
	}
}

func (s *script) unwrap(c *call, w wrapper, stdin *word) {
	c.launcher = true
	options, n, bad := w.options(c.args)
	if oneOf(bad, "--help", "--version") {
		s.note(irregular, "%s is given no command", c.name)
		return
	}
	if bad != "" {
		s.fail("the option %s of %s is not known", brief(bad), c.name)
		return
	}
	at := c.scope
	for _, o := range options {
		switch c.name + " " + o.name {
		case "command v", "command V":
			return // a lookup, which starts nothing
		case "env C", "env chdir", "sudo D", "sudo chdir":
			at.dir = path.Clean(absolute(o.value, at.dir))
		case "sudo i", "sudo s", "sudo login", "sudo shell", "doas s":
			c.opaque = true
		case "exec a":
			c.opaque = true // a multi-call program acts on the name it is given
		}
	}
	n = min(n+w.operands, len(c.args))
	for oneOf(c.name, "env", "sudo") && n < len(c.args) && strings.Contains(c.args[n].text, "=") {
		s.noteOperator("a variable assignment")
		n++
	}
	rest := c.args[n:]
	c.args = c.args[:n]
	c.opaque = c.opaque || expands(c.args)
	switch {
	case len(rest) > 0:
		s.run(rest, stdin, s.nest(at, c.name))
	case slices.Contains(c.via, "xargs") || slices.ContainsFunc(c.args, func(w word) bool { return w.maySplit || w.glob }):
		s.fail("%s may get its command from its input or a variable", c.name)
	case !oneOf(c.name, "env", "exec"):
		// Alone, env prints the environment and exec only redirects.
		s.note(irregular, "%s is given no command", c.name)
	}
}

// payload parses the arguments of c in [from, to) as shell text.
func (s *script) payload(c *call, from, to int) {
	c.launcher = true
	c.opaque = c.opaque || expands(c.args[:to])
	text := strings.Join(texts(c.args[from:to]), " ")
	c.args = slices.Concat(c.args[:from], c.args[to:])
	s.parse(text, s.nest(c.scope, c.name))
}

func (s *script) shell(c *call, stdin *word) {
	command, fromStdin, i := false, false, 0
	for ; i < len(c.args); i++ {
		arg := c.args[i].text
		if arg == "--" || arg == "-" {
			i++
			break
		}
		if !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+") {
			break
		}
		// Most other options can make a shell read start-up files.
		c.opaque = c.opaque || strings.Trim(arg, "-ceu") != ""
		if oneOf(arg, "--rcfile", "--init-file") {
			i++
		} else if !strings.HasPrefix(arg, "--") {
			command = command || strings.Contains(arg, "c")
			fromStdin = fromStdin || strings.Contains(arg, "s")
			i += strings.Count(strings.ToLower(arg), "o")
		}
	}
	switch {
	case command && i < len(c.args):
		s.payload(c, i, i+1)
	case command:
		s.fail("%s -c is given no command", c.name)
	default:
		c.opaque = true
		if stdin != nil && (fromStdin || i >= len(c.args)) {
			s.parse(stdin.text, s.nest(c.scope, c.name))
		}
	}
}

func (s *script) find(c *call) {
	c.launcher = true
	c.opaque = expands(c.args)
	for i := 0; i < len(c.args); i++ {
		if !oneOf(c.args[i].text, "-exec", "-execdir", "-ok", "-okdir") {
			continue
		}
		start := i + 1
		for i = start; i < len(c.args); i++ {
			if arg := c.args[i].text; arg == ";" || (arg == "+" && c.args[i-1].text == "{}") {
				break
			}
		}
		if i > start {
			s.run(c.args[start:i], nil, s.nest(c.scope, c.name))
		}
	}
}

// windowsShell reads a cmd or PowerShell payload as shell text, after mapping
// the quoting that differs: a backslash is ordinary, and ^ or ` escapes.
func (s *script) windowsShell(c *call, name string) {
	c.opaque, c.foldCase = true, true
	quoting := strings.NewReplacer(`\`, `\\`, "`", `\`)
	if name == "cmd" {
		quoting = strings.NewReplacer(`\`, `\\`, "^", `\`, "'", `\'`, "`", "\\`", "$", `\$`, "#", `\#`)
	}
	for i, w := range c.args {
		arg := strings.ToLower(w.text)
		abbreviates := func(option string) bool { return name != "cmd" && len(arg) > 1 && strings.HasPrefix(option, arg) }
		if abbreviates("-encodedcommand") || abbreviates("-ec") {
			s.fail("it is encoded PowerShell")
			return
		}
		if abbreviates("-command") || (name == "cmd" && oneOf(arg, "/c", "/k")) {
			text := quoting.Replace(strings.Join(texts(c.args[i+1:]), " "))
			c.args = c.args[:i]
			s.parse(text, s.nest(c.scope, c.name))
			return
		}
	}
}
