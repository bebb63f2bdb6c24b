package profiles

import (
	"fmt"

	"bulkhead/internal/tomlfile"
	"bulkhead/policy"
)

// netKeys are the top-level keys about the network.
type netKeys struct {
	Network    *network `toml:"network"`
	AllowHosts []string `toml:"allow_hosts"`
	AskHosts   *bool    `toml:"ask_hosts"`
	HostPorts  []int    `toml:"host_ports"`
	Publish    []int    `toml:"publish"`

	SSHAgent    *bool             `toml:"ssh_agent"`
	Credentials []credentialTable `toml:"credentials"`
}

func (k netKeys) over(n *policy.Net) {
	if k.Network != nil {
		n.Open = k.Network.open
	}
	set(&n.AskHosts, k.AskHosts)
	set(&n.SSHAgent, k.SSHAgent)
	n.AllowHosts = append(n.AllowHosts, k.AllowHosts...)
	n.HostPorts = append(n.HostPorts, k.HostPorts...)
	n.Publish = append(n.Publish, k.Publish...)
	for _, table := range k.Credentials {
		n.Credentials = append(n.Credentials, table.credential())
	}
}

type credentialTable struct {
	Host      string            `toml:"host"`
	Variable  string            `toml:"variable"`
	File      string            `toml:"file"`
	Command   []string          `toml:"command"`
	GitHelper bool              `toml:"git_helper"`
	Field     string            `toml:"field"`
	Lifetime  tomlfile.Duration `toml:"lifetime"`
	Username  string            `toml:"username"`
	Allow     *[]string         `toml:"allow"`
}

func (t credentialTable) credential() policy.Credential {
	c := policy.Credential{
		Host: t.Host, Variable: t.Variable, Username: t.Username,
		File: t.File, Command: t.Command, GitHelper: t.GitHelper, Field: t.Field, Lifetime: t.Lifetime.Duration,
	}
	set(&c.Allow, t.Allow)
	return c
}

type network struct{ open bool }

func (n *network) UnmarshalText(text []byte) error {
	if n.open = string(text) == "open"; !n.open && string(text) != "none" {
		return fmt.Errorf(`network is %q; use "none" or "open", and allow_hosts for anything between`, text)
	}
	return nil
}

type limitsTable struct {
	Memory      *tomlfile.Size `toml:"memory"`
	CPUs        *float64       `toml:"cpus"`
	Pids        *int64         `toml:"pids"`
	TotalMemory *tomlfile.Size `toml:"total_memory"`
	TotalCPUs   *float64       `toml:"total_cpus"`
	TotalPids   *int64         `toml:"total_pids"`
	FileSize    *tomlfile.Size `toml:"file_size"`
	TmpSize     *tomlfile.Size `toml:"tmp_size"`

	DefaultTotals *bool `toml:"default_totals"`
}

func (t limitsTable) over(l *policy.Limits) {
	for field, size := range map[*policy.Size]*tomlfile.Size{&l.Memory: t.Memory, &l.Total.Memory: t.TotalMemory, &l.FileSize: t.FileSize, &l.TmpSize: t.TmpSize} {
		if size != nil {
			*field = size.Bytes
		}
	}
	set(&l.DefaultTotals, t.DefaultTotals)
	set(&l.CPUs, t.CPUs)
	set(&l.Pids, t.Pids)
	set(&l.Total.CPUs, t.TotalCPUs)
	set(&l.Total.Pids, t.TotalPids)
}

type rulesTable struct {
	Block   []string  `toml:"block"`
	Allow   *[]string `toml:"allow"`
	Dirs    []string  `toml:"directories"`
	Level   *string   `toml:"level"`
	Confirm *bool     `toml:"confirm"`
	Ask     []string  `toml:"ask"`
}

func (t rulesTable) over(r *policy.Rules) {
	if t.Allow != nil { // an empty list is still a list
		r.Allow = append(append([]string{}, r.Allow...), *t.Allow...)
	}
	r.Block, r.Dirs, r.Ask = append(r.Block, t.Block...), append(r.Dirs, t.Dirs...), append(r.Ask, t.Ask...)
	set(&r.Level, t.Level)
	set(&r.Confirm, t.Confirm)
}

// evaluatorTable replaces the evaluator of the profile extended as a whole, so that a key never follows a changed URL.
type evaluatorTable struct {
	Provider string            `toml:"provider"`
	Model    string            `toml:"model"`
	URL      string            `toml:"url"`
	KeyEnv   string            `toml:"key_env"`
	Timeout  tomlfile.Duration `toml:"timeout"`
	Fast     bool              `toml:"fast"`
	Criteria string            `toml:"criteria"`
}

func (t *evaluatorTable) over(e *policy.Evaluator) {
	if t != nil {
		*e = policy.Evaluator{Provider: t.Provider, Model: t.Model, URL: t.URL, KeyEnv: t.KeyEnv, Timeout: t.Timeout.Duration, Fast: t.Fast, Criteria: t.Criteria}
	}
}
