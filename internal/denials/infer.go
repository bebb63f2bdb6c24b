package denials

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// How programs word, in lower case, the errors that a sandbox causes. What is not mounted is simply absent.
var (
	busy         = []string{"resource busy", "ebusy"}
	refusedWrite = append([]string{"read-only file system", "erofs"}, busy...)
	refused      = []string{"permission denied", "operation not permitted", "eacces", "eperm"}
	absent       = []string{"no such file or directory", "enoent", "directory nonexistent", "no such file"}
	unreachable  = []string{
		"resolve", "resolving", "name resolution", "enotfound", "eai_again", "unknownhost", "unknown host",
		"unreachable", "refused", "couldn't connect", "failed to connect", "dial tcp",
	}
	writeWords = []string{"create", "touch", "writ", "remove", "mkdir", "rename", "cannot move", "unlink", "changing ", "tee:", "lock"}
)

// The patterns are compiled when first needed, which most commands never cause.
var (
	pathPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile("['\"‘`]([^'\"’`]+)['\"’`]|(?:^|[\\s(=])([^\\s:'\"‘’`(),]+)")
	})
)

// Infer finds errors in a command's output that the policy would account for. Each names a path or a host that the policy
// does refuse, so an error with another cause, or one that is merely printed, yields none.
func (x *Explainer) Infer(c Command, output string) (found []backends.Denial) {
	const mostLines, longestLine = 32, 1 << 10
	if x.policy.Unconfined || !hasAny(strings.ToLower(output), slices.Concat(refusedWrite, refused, absent, unreachable)) {
		return nil
	}
	examined := 0
	direct := false // a program tried the network without the proxy
	for line := range strings.Lines(text.Clean([]byte(output))) {
		line = strings.TrimSpace(line)
		lower := strings.ToLower(line)
		fileError := slices.Concat(refusedWrite, refused, absent)
		if len(line) > longestLine || !hasAny(lower, slices.Concat(fileError, unreachable)) || strings.Contains(c.Text, line) {
			continue
		}
		if hasAny(lower, fileError) {
			found = Add(found, x.inferPath(c, line)...)
		}
		found = Add(found, x.inferHost(line)...)
		direct = direct || (x.policy.Net.Proxied() && hasAny(lower, noRoute))
		if examined++; examined == mostLines {
			break
		}
	}
	if !slices.ContainsFunc(found, func(d backends.Denial) bool { return d.Kind == "connect" }) && direct {
		found = Add(found, x.ignoredProxy(c))
	}
	return found
}

func hasAny(text string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

func (x *Explainer) inferPath(c Command, line string) []backends.Denial {
	command, cwd, lower := c.Text, x.dirOf(c, line), strings.ToLower(line)
	for _, word := range pathWords(line) {
		path := filepath.Clean(word)
		if !filepath.IsAbs(path) {
			if cwd == "" {
				continue
			}
			path = filepath.Join(cwd, word)
		}
		onHost := x.onHost(path)
		if c.Blind && !policy.Beneath(mounts.RealPath(onHost), x.policy.Workspace) && !x.Path(path, false).Allowed {
			continue
		}
		write := hasAny(lower, refusedWrite) || hasAny(strings.ReplaceAll(lower, strings.ToLower(word), ""), writeWords) || redirectsTo(command, word)
		if own := x.inRealHome(path, c.Home); own != "" && !write && hasAny(lower, absent) {
			return likely("read", own, x.behindPrivateHome(own))
		}
		// A read of what the host lacks would have failed as absent. Where it did, only the command can tell the two apart.
		if !exists(onHost) && exists(filepath.Dir(onHost)) && filepath.IsAbs(word) {
			write = write || !hasAny(lower, absent) || hasAny(strings.ToLower(command), []string{"write", `'w'`, `"w"`, `'wb'`, `"wb"`, " -o "})
		}
		// An absent path is the sandbox's doing only if the host has it, or has the directory that it was to be made in.
		if hasAny(lower, absent) && ((!exists(onHost) && (!write || !exists(filepath.Dir(onHost)))) || x.Path(path, false).Allowed) {
			continue
		}
		// Any word with a slash could pass for a relative path. A read-only file system is the sandbox's in any case.
		refusedAbove := strings.HasPrefix(word, "../") && hasAny(lower, refusedWrite)
		if !filepath.IsAbs(word) && !exists(filepath.Dir(onHost)) && !refusedAbove {
			continue
		}
		if v := x.Path(path, write); !v.Allowed {
			return likely(map[bool]string{false: "read", true: "write"}[write], path, v)
		}
		if hasAny(lower, busy) {
			if v := x.removal(onHost); !v.Allowed {
				return likely("write", path, v)
			}
		}
	}
	return nil
}

func likely(kind, target string, v Verdict) []backends.Denial {
	return []backends.Denial{{Kind: kind, Target: target, Rule: v.Rule, Fix: v.Fix, Confidence: Likely}}
}

// inRealHome returns the user's own file, if path is its missing namesake in the private home.
func (x *Explainer) inRealHome(path, home string) string {
	private := x.policy.Env["HOME"]
	if home == "" || !policy.Beneath(path, private) || exists(path) {
		return ""
	}
	if own := filepath.Join(home, strings.TrimPrefix(path, private)); exists(own) {
		return own
	}
	return ""
}

// behindPrivateHome explains a file that was sought under ~. No grant puts it there.
func (x *Explainer) behindPrivateHome(own string) Verdict {
	const rule = "~ is the sandbox's private home, not yours"
	switch v := x.Path(own, false); {
	case v.Allowed:
		return Verdict{Rule: rule, Fix: "write its full path in place of ~"}
	case strings.HasPrefix(v.Fix, "--read"):
		return Verdict{Rule: rule, Fix: v.Fix + " and write that path in place of ~"}
	default:
		return v
	}
}

// removal answers for removing or renaming a directory that may be written in. Rules that take a walk are left out.
func (x *Explainer) removal(dir string) Verdict {
	var finder mounts.Finder
	for _, rule := range slices.DeleteFunc(mounts.Rules(x.policy), mounts.Rule.Deep) {
		for _, path := range finder.Paths(rule) {
			if policy.Beneath(path, dir) && exists(path) {
				return Verdict{Rule: "it cannot be removed or renamed, since it holds what is protected by the rule " + rule.Pattern, Fix: "run this command outside the sandbox"}
			}
		}
	}
	return Verdict{Allowed: true}
}

// pathWords returns the words of an error that may be its path: those quoted, or followed by a colon, or with a slash.
// The first word is passed over if a colon follows, since it names the program.
func pathWords(line string) (words []string) {
	for _, at := range pathPattern().FindAllStringSubmatchIndex(line, 16) {
		if at[2] >= 0 {
			words = append(words, line[at[2]:at[3]])
			continue
		}
		word, labelled := line[at[4]:at[5]], strings.HasPrefix(line[at[5]:], ":")
		_, err := strconv.Atoi(word)
		if program := at[4] == 0 && labelled && strings.Count(line, ": ") > 1; !program && err != nil && (labelled || strings.Contains(word, "/")) {
			words = append(words, word)
		}
	}
	slices.Reverse(words) // the subject stands nearest to the error, as does the target of a copy
	return words
}

func redirectsTo(command, path string) bool {
	return slices.ContainsFunc(strings.Split(command, ">")[1:], func(after string) bool {
		target := strings.TrimLeft(after, ` |"'`)
		first, _, _ := strings.Cut(target, " ")
		return strings.HasPrefix(target, path) || (strings.ContainsAny(first, "$~") && strings.Contains(first, filepath.Base(path)))
	})
}
