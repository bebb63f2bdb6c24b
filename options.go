package bulkhead

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/config"
	"bulkhead/internal/credentials"
	"bulkhead/policy"
	"bulkhead/profiles"
)

// Options say what commands may do. Each is laid over the profile, as the bulkhead command's flag of the same name is.
// The zero value is the user's default profile, with the current directory as the workspace.
type Options struct {
	// Profile is the name of a built-in profile or one of the user's, or the path of a profile's file.
	Profile string
	// Workspace is the project's directory.
	Workspace string
	// Backend, if set, is the only backend to use.
	Backend string

	// Read and Write are more paths that commands may use. A relative one is taken from the current directory.
	Read, Write []string
	// Env sets a variable for every command with KEY=VALUE, or passes ours in with KEY.
	Env []string

	// AllowHosts are hosts that commands may reach: HOST[:PORT], *.SUFFIX, or a preset such as "go".
	AllowHosts []string
	// Credentials are logins that commands can use and never hold: HOST[:PORT]=VARIABLE, or a ready-made entry such as
	// "github". Each allows its host too.
	Credentials []string
	// SSHAgent lets commands ask the user's SSH agent for signatures, and GnuPG's too if git signs with that.
	SSHAgent bool
	// HostPorts are ports on the host's loopback that commands may reach. Publish are the sandbox's ports to put there.
	HostPorts, Publish []int

	// Block refuses commands that match a rule. AllowCommands, unless it is nil, names the only programs that may start.
	Block, AllowCommands []string

	// These limit each command. Zero leaves the profile's limit.
	Timeout time.Duration
	Memory  policy.Size
	CPUs    float64
	Pids    int64
	// CgroupParent is the cgroup under which those of commands are made, or "self".
	CgroupParent string

	// Image is the root filesystem: a registry reference, an OCI layout or a saved tar. Pull asks the registry what its
	// tag means now. Runtime is runc, crun or runsc, or a pod's RuntimeClass.
	Image   string
	Pull    bool
	Runtime string

	// Adjust, if set, has the last word on the policy, for what the options above cannot say.
	Adjust func(*policy.Policy)

	// OneCommand is quicker where there will be only one command. Its sandbox opens when it starts and ends with it, and
	// it is not kept in history.
	OneCommand bool
}

// policy lays the options over the profile and the user's settings.
func (o Options) policy(dirs config.Dirs, settings config.File) (policy.Policy, error) {
	p, err := profiles.Load(cmp.Or(o.Profile, settings.Profile, profiles.Default), dirs.Profiles())
	if err != nil {
		return p, err
	}
	p.Workspace = cmp.Or(o.Workspace, settings.Workspace)
	p.Backend = cmp.Or(o.Backend, p.Backend, settings.Backend)
	p.Image = cmp.Or(o.Image, p.Image)
	p.Runtime = cmp.Or(o.Runtime, p.Runtime)
	p.Net.AllowHosts = append(p.Net.AllowHosts, o.AllowHosts...)
	p.Net.HostPorts = append(p.Net.HostPorts, o.HostPorts...)
	p.Net.Publish = append(p.Net.Publish, o.Publish...)
	for _, text := range o.Credentials {
		p.Net.Credentials = append(p.Net.Credentials, credentials.ParseFlag(text))
	}
	p.Net.SSHAgent = p.Net.SSHAgent || o.SSHAgent
	p.Rules.Block = append(p.Rules.Block, o.Block...)
	if o.AllowCommands != nil {
		p.Rules.Allow = append(append([]string{}, p.Rules.Allow...), o.AllowCommands...)
	}
	if err := cmp.Or(o.addPaths(&p, dirs), o.addVariables(&p), o.addLimits(&p)); err != nil {
		return p, err
	}
	if o.Adjust != nil {
		o.Adjust(&p)
	}
	return p, nil
}

func (o Options) addPaths(p *policy.Policy, dirs config.Dirs) error {
	if slices.Contains(slices.Concat(o.Read, o.Write), "") {
		return errors.New("a path to read or write is empty; give a path, or leave it out")
	}
	cwd, _ := os.Getwd() // without one, a relative path is taken from the workspace
	for _, path := range o.Read {
		p.Read = append(p.Read, dirs.Path(path, cwd))
		p.Need(policy.FSRead)
	}
	for _, path := range o.Write {
		p.Write = append(p.Write, dirs.Path(path, cwd))
		p.Need(policy.FSWrite)
	}
	return nil
}

func (o Options) addVariables(p *policy.Policy) error {
	for _, entry := range o.Env {
		name, value, stated := strings.Cut(entry, "=")
		if name == "" {
			return fmt.Errorf("the variable %q has no name; write KEY or KEY=VALUE", entry)
		}
		if !stated {
			value, stated = os.LookupEnv(name)
		}
		if stated {
			p.Env[name] = value
		}
	}
	return nil
}

func (o Options) addLimits(p *policy.Policy) error {
	if o.Timeout < 0 {
		return fmt.Errorf("the timeout is %s; give one above zero, or leave it out", o.Timeout)
	}
	p.Timeout = cmp.Or(o.Timeout, p.Timeout)
	p.Limits.Memory = cmp.Or(o.Memory, p.Limits.Memory)
	p.Limits.CPUs = cmp.Or(o.CPUs, p.Limits.CPUs)
	p.Limits.Pids = cmp.Or(o.Pids, p.Limits.Pids)
	p.Need(policy.Resources{Memory: o.Memory, CPUs: o.CPUs, Pids: o.Pids}.Guarantees()...)
	return nil
}
