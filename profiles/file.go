package profiles

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"bulkhead/internal/tomlfile"
	"bulkhead/policy"
)

// file is a profile as written. Lists add to those of the profile extended; other keys replace.
type file struct {
	Version    int                `toml:"version"`
	Extends    string             `toml:"extends"`
	Backend    *string            `toml:"backend"`
	Access     *access            `toml:"workspace_access"`
	Read       []string           `toml:"read"`
	Write      []string           `toml:"write"`
	ReadOnly   []string           `toml:"read_only"`
	Hidden     []string           `toml:"hidden"`
	Toolchains *bool              `toml:"toolchains"`
	Fresh      *bool              `toml:"fresh"`
	Undo       *bool              `toml:"undo"`
	MaskDotenv *bool              `toml:"mask_dotenv"`
	PassEnv    []string           `toml:"pass_env"`
	Env        map[string]string  `toml:"env"`
	Timeout    *tomlfile.Duration `toml:"timeout"`
	Require    []guarantee        `toml:"require"`
	Prefer     []guarantee        `toml:"prefer"`
	Image      *string            `toml:"image"`
	Runtime    *string            `toml:"runtime"`
	netKeys
	Limits    limitsTable     `toml:"limits"`
	Rules     rulesTable      `toml:"rules"`
	Evaluator *evaluatorTable `toml:"evaluator"`
}

// builtinFile has the keys that only built-in profiles need.
type builtinFile struct {
	file
	Unconfined bool     `toml:"unconfined"`
	Anonymous  bool     `toml:"anonymous"`
	MountAt    string   `toml:"mount_at"`
	System     []string `toml:"system"`
}

func (f builtinFile) over(base policy.Policy) policy.Policy {
	p := f.file.over(base)
	p.Unconfined = p.Unconfined || f.Unconfined
	p.Anonymous, p.MountAt = f.Anonymous, f.MountAt
	p.System = append(p.System, f.System...)
	return p
}

func (f file) over(base policy.Policy) policy.Policy {
	p := base.Clone()
	set(&p.Backend, f.Backend)
	set(&p.Toolchains, f.Toolchains)
	set(&p.Fresh, f.Fresh)
	set(&p.Undo, f.Undo)
	if f.MaskDotenv != nil {
		p.ShowDotenv = !*f.MaskDotenv
	}
	if f.Access != nil {
		p.Access = f.Access.Access
	}
	if f.Timeout != nil {
		p.Timeout = f.Timeout.Duration
	}
	set(&p.Image, f.Image)
	set(&p.Runtime, f.Runtime)
	f.netKeys.over(&p.Net)
	f.Limits.over(&p.Limits)
	f.Rules.over(&p.Rules)
	f.Evaluator.over(&p.Evaluator)
	p.Read = append(p.Read, f.Read...)
	p.Write = append(p.Write, f.Write...)
	p.ReadOnly = append(p.ReadOnly, f.ReadOnly...)
	p.Hidden = append(p.Hidden, f.Hidden...)
	p.PassEnv = append(p.PassEnv, f.PassEnv...)
	maps.Copy(p.Env, f.Env)
	for _, g := range f.Require {
		p.Need(g.Guarantee)
	}
	for _, g := range f.Prefer {
		p.Prefer = append(p.Prefer, g.Guarantee)
	}
	return p
}

// stated lists the guarantees that the file's rules rest on. What a user states is required, never merely tried.
func (f file) stated() (needs []policy.Guarantee) {
	if len(f.Read) > 0 {
		needs = append(needs, policy.FSRead)
	}
	if len(f.Write) > 0 || f.Access != nil {
		needs = append(needs, policy.FSWrite)
	}
	if len(f.ReadOnly)+len(f.Hidden) > 0 {
		needs = append(needs, policy.ProtectedPaths)
	}
	var limits policy.Limits
	f.Limits.over(&limits)
	return slices.Concat(needs, limits.Guarantees(), limits.Total.Guarantees())
}

func (f file) validate() error {
	for _, name := range slices.Concat(f.Read, f.Write, f.ReadOnly, f.Hidden) {
		if strings.TrimSpace(name) == "" || strings.ContainsRune(name, 0) {
			return fmt.Errorf("%q is not a path; remove it", name)
		}
	}
	for _, pattern := range slices.Concat(f.ReadOnly, f.Hidden, f.PassEnv) {
		for part := range strings.SplitSeq(pattern, "/") {
			if _, err := path.Match(part, ""); err != nil {
				return fmt.Errorf("%q is not a valid pattern; put a backslash before a literal [", pattern)
			}
		}
	}
	for _, pattern := range slices.Concat(f.ReadOnly, f.Hidden) {
		if mistake := foreignSyntax(pattern); mistake != "" {
			return fmt.Errorf("%q would not match what it seems to: %s", pattern, mistake)
		}
	}
	if f.Evaluator != nil && f.Evaluator.Provider == "" {
		return errors.New(`[evaluator] has no provider; set it to "sampling", "openai" or "anthropic"`)
	}
	for _, table := range f.Credentials {
		if table.Allow != nil && len(*table.Allow) == 0 {
			return fmt.Errorf("the credential for %q has an empty allow; list some requests, or leave allow out for all", table.Host)
		}
	}
	for name, value := range f.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return fmt.Errorf("env: %q cannot be a variable; remove the = or the NUL byte", name)
		}
	}
	return nil
}

// foreignSyntax finds what a shell or .gitignore would expand. Taken literally, it would protect nothing and say nothing.
func foreignSyntax(pattern string) string {
	const literal = ", or put a backslash before it if it is part of the name"
	plain := strings.NewReplacer(`\\`, "_", `\$`, "_", `\{`, "_", `\*`, "_").Replace(pattern)
	switch {
	case strings.Contains(plain, "$"):
		return "variables are not expanded; write ~ or the path itself in place of the $" + literal
	case strings.HasPrefix(plain, "~") && !strings.HasPrefix(plain+"/", "~/"):
		return "only ~/ is expanded; write the path itself in place of the ~" + literal
	case strings.HasPrefix(plain, "!"):
		return "a pattern cannot make an exception; remove the !" + literal
	case strings.Contains(plain, "{") && strings.Contains(plain, ","):
		return "braces are not expanded; list each name without the {" + literal
	case strings.Contains(plain, "[!"):
		return "write [^ for a set of characters to leave out"
	case slices.ContainsFunc(strings.Split(plain, "/"), func(part string) bool { return part != "**" && strings.Contains(part, "**") }):
		return "** must stand alone between slashes, as in **/*.pem"
	}
	return ""
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// The types below check a value while it is decoded, so that the error carries its line.

type guarantee struct{ policy.Guarantee }

func (g *guarantee) UnmarshalText(text []byte) (err error) {
	g.Guarantee, err = policy.ParseGuarantee(string(text))
	return err
}

type access struct{ policy.Access }

func (a *access) UnmarshalText(text []byte) error {
	a.Access = policy.Access(text)
	if a.Access != policy.ReadOnly && a.Access != policy.Review && a.Access != policy.ReadWrite {
		return fmt.Errorf(`workspace_access is %q; use "read", "review" or "write"`, text)
	}
	return nil
}
