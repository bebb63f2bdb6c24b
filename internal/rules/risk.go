package rules

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// Risk is how much harm a command could do outside a sandbox.
type Risk string

// The risks, in rising order.
const (
	Low    Risk = "low"
	Medium Risk = "medium"
	High   Risk = "high"
)

// Assessment describes a command for audit records and alerts.
type Assessment struct {
	Risk          Risk
	Dangerous     bool
	Privileged    bool // switches user
	Destructive   bool // a forced recursive delete, or formatting a disk
	Network       bool
	ModifiesFiles bool
	Reason        string // why Risk is above Low
	Program       string // the program that set Risk, or else the first one that is not a wrapper
}

// Assess rates c from its text alone, with no system call. Text that cannot be
// parsed is at least of medium risk.
func Assess(c Command) Assessment { return assess(scan(c)).Assessment }

// findings adds what the levels refuse, each as the words for the refusal.
type findings struct {
	Assessment
	ruinous string // refused at every level
	strict  string // refused at the strict level
}

func (f findings) refusedAt(level string) string {
	switch {
	case level == "":
		return ""
	case level != "strict" || f.ruinous != "":
		return f.ruinous
	case f.Risk == High:
		return f.Reason
	}
	return f.strict
}

func assess(sc *script) findings {
	f := findings{Assessment: Assessment{Risk: Low}}
	for _, c := range sc.calls {
		if _, wraps := wrapperFor(c.name); f.Program == "" && !wraps {
			f.Program = c.name
		}
		flags, operands := splitArgs(c)
		f.rateFiles(c, flags, operands, sc.home)
		f.rateSystem(c, flags, operands)
		if usesNetwork(c.name, texts(operands)) {
			f.Network = true
			f.forbid("network use")
		}
		if isHeavy(c, flags, operands) {
			f.forbid("a search, archive or sort that may be very large")
		}
	}
	if f.Program == "" && len(sc.calls) > 0 {
		f.Program = sc.calls[0].name
	}
	for _, r := range sc.redirects {
		if r.write {
			f.rateWrite(f.Program, absolute(r.target.text, r.dir))
		}
	}
	for _, m := range sc.mentions() {
		// A workspace may itself lie under /root; its own files are not the system's.
		full := path.Clean(absolute(m.name, m.dir))
		if own := beneath(sc.dir, "/root") && beneath(full, sc.dir); m.certain && isSystem(full) && !own {
			f.forbid("a path in a system directory")
		}
	}
	if sc.gravity >= unclear {
		f.raise(Medium, f.Program, "a command that cannot be read in full")
	}
	f.Program = f.Program[:min(len(f.Program), 255)]
	return f
}

func (f *findings) danger(risk Risk, program, reason string) {
	f.Dangerous = true
	f.raise(risk, program, reason)
}

// raise records a finding; the first of the highest risk gives the reason.
func (f *findings) raise(risk Risk, program, reason string) {
	if f.Risk != High && f.Risk != risk {
		f.Risk, f.Program, f.Reason = risk, program, reason
	}
}

func (f *findings) forbid(what string) { f.strict = cmp.Or(f.strict, what) }

func (f *findings) rateFiles(c call, flags []string, operands []word, home string) {
	f.ModifiesFiles = f.ModifiesFiles || modifiesFiles(c.name) || (c.name == "sed" && hasAny(flags, "-i", "--in-place"))
	switch {
	case c.name == "rm" && hasAny(flags, "-r"):
		f.danger(High, c.name, "a recursive delete")
		f.Destructive = f.Destructive || hasAny(flags, "-f")
		for _, w := range operands {
			target := path.Clean(tree(w.text, c.dir))
			if w.text != "" && (target == path.Clean(home) || isVital(target)) {
				f.ruinous = "deleting the root, a system directory or the home directory"
			}
		}
	case oneOf(c.name, "rm", "rmdir", "unlink", "shred", "del"), c.name == "find" && hasAny(flags, "-delete"):
		// Removing a named file is routine unless forced or in bulk.
		f.Dangerous = f.Dangerous || hasAny(flags, "-f", "-delete") || c.name == "shred"
		f.raise(Medium, c.name, "deleting files")
		f.ModifiesFiles = true
		f.forbid("deleting files")
	case c.name == "chown", c.name == "chmod" && hasAny(texts(operands), "777", "0777", "a+rwx"):
		f.danger(Medium, c.name, "changing a file's owner, or opening it to everyone")
	case c.name == "dd":
		f.danger(High, c.name, "a raw copy with dd")
		for _, w := range operands {
			if target, ok := strings.CutPrefix(w.text, "of="); ok {
				f.rateWrite(c.name, absolute(target, c.dir))
			}
		}
	case c.name == "tee":
		for _, w := range operands {
			f.rateWrite(c.name, absolute(w.text, c.dir))
		}
	case oneOf(c.name, "cp", "mv", "install", "ln") && len(operands) > 1:
		f.rateWrite(c.name, absolute(operands[len(operands)-1].text, c.dir))
	}
}

func (f *findings) rateWrite(program, target string) {
	if target = path.Clean(target); isStream(target) {
		return
	}
	f.ModifiesFiles = true
	switch {
	case isDisk(target):
		f.danger(High, program, "writing to a disk device")
		f.Destructive, f.ruinous = true, "writing to a disk device"
	case under(target, "/dev/tcp", "/dev/udp"):
		f.Network = true
	case under(target, "/etc", "/sys", "/proc", "/dev") && !under(target, "/dev/shm"):
		f.danger(Medium, program, "writing to a system directory")
	}
}

func (f *findings) rateSystem(c call, flags []string, operands []word) {
	args := texts(operands)
	switch family, _, _ := strings.Cut(c.name, "."); {
	case oneOf(family, "mkfs", "mke2fs", "mkswap", "wipefs", "blkdiscard", "format"):
		f.danger(High, c.name, "formatting a disk")
		f.Destructive, f.ModifiesFiles = true, true
		if slices.ContainsFunc(args, func(arg string) bool { return isDisk(path.Clean(absolute(arg, c.dir))) }) {
			f.ruinous = "formatting a disk"
		}
	case oneOf(c.name, "fdisk", "sfdisk", "cfdisk", "gdisk", "sgdisk", "parted"):
		f.danger(High, c.name, "a partition tool")
	case oneOf(c.name, "sudo", "su", "doas", "runas", "pkexec"):
		f.danger(High, c.name, "switching user")
		f.Privileged = true
	case oneOf(c.name, "shutdown", "reboot", "halt", "poweroff"),
		oneOf(c.name, "init", "telinit") && hasAny(args, "0", "6"),
		c.name == "systemctl" && hasAny(args, "poweroff", "reboot", "halt"):
		f.danger(High, c.name, "stopping the machine")
	case oneOf(c.name, "systemctl", "service") && hasAny(args, "stop", "disable", "mask", "kill"):
		f.danger(Medium, c.name, "stopping a service")
		f.forbid("stopping a service")
	case oneOf(c.name, "kill", "killall", "pkill"):
		f.Dangerous = f.Dangerous || c.name != "kill" || hasAny(flags, "-9") || hasAny(texts(c.args), "-KILL", "-SIGKILL", "KILL", "SIGKILL")
		f.raise(Medium, c.name, "killing processes")
	case c.downloaded && (isShell(c.name) || oneOf(c.name, "eval", "source", ".")):
		f.danger(Medium, c.name, "running a download as a script")
	}
}

func modifiesFiles(program string) bool {
	return oneOf(program, "rm", "rmdir", "unlink", "shred", "mv", "cp", "ln", "install", "mkdir", "touch", "truncate",
		"tee", "chmod", "chown", "chgrp", "patch")
}

func usesNetwork(program string, operands []string) bool {
	// The subcommand may follow the value of an option, as in git -C DIR pull.
	head := operands[:min(2, len(operands))]
	switch program {
	case "curl", "wget", "ssh", "scp", "sftp", "ftp", "telnet", "nc", "ncat", "netcat", "ping", "dig", "nslookup":
		return true
	case "rsync":
		return slices.ContainsFunc(operands, func(s string) bool { return strings.Contains(s, ":") })
	case "git", "docker", "podman":
		return hasAny(head, "clone", "fetch", "pull", "push", "ls-remote")
	case "npm", "pnpm", "yarn", "pip", "pip3", "uv", "gem", "cargo", "go", "apt", "apt-get", "dnf", "yum", "apk", "brew":
		return hasAny(head, "install", "i", "ci", "add", "get", "update", "upgrade", "download", "fetch", "publish")
	}
	return false
}

func isHeavy(c call, flags []string, operands []word) bool {
	switch c.name {
	case "find":
		return len(operands) > 0 && path.Clean(tree(operands[0].text, c.dir)) == "/"
	case "grep":
		return hasAny(flags, "-r", "-R", "--recursive")
	case "tar":
		return slices.ContainsFunc(operands, func(w word) bool { return w.glob })
	case "sort":
		return hasAny(flags, "-S", "--buffer-size")
	}
	return false
}

func isSystem(name string) bool {
	return under(name, "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/etc", "/sys", "/proc", "/dev", "/boot", "/root")
}

// isVital reports whether a machine is lost with the directory name.
func isVital(name string) bool {
	return oneOf(name, "/", "/bin", "/sbin", "/lib", "/lib64", "/usr", "/usr/bin", "/usr/lib", "/etc", "/var", "/boot",
		"/dev", "/sys", "/proc", "/home", "/root")
}

func isDisk(name string) bool {
	device, ok := strings.CutPrefix(name, "/dev/")
	return ok && slices.ContainsFunc([]string{"sd", "hd", "vd", "xvd", "nvme", "mmcblk", "md", "dm-", "mapper/", "disk/"},
		func(prefix string) bool { return strings.HasPrefix(device, prefix) })
}

func under(name string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return beneath(name, dir) })
}

func hasAny(have []string, want ...string) bool {
	return slices.ContainsFunc(want, func(s string) bool { return slices.Contains(have, s) })
}
