package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/shell"

	"bulkhead/internal/credentials"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// This file turns a client's logins into credentials. Their placeholders are the same at every start, since agents that run
// at once share the files that hold them.

// hostOf returns the HOST:PORT of a base URL.
func hostOf(address string) (string, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		// It is not quoted, since it may hold a login.
		return "", errors.New("the model's base URL is not an address; write it as https://HOST/PATH")
	}
	port := map[string]string{"http": "80", "https": "443"}[parsed.Scheme]
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), port)), nil
}

// reach allows the host of a base URL, and returns it.
func (p *preparation) reach(address string) (host string, err error) {
	host, err = hostOf(address)
	if err == nil && !slices.Contains(p.policy.Net.AllowHosts, host) {
		p.policy.Net.AllowHosts = append(p.policy.Net.AllowHosts, host)
	}
	return host, err
}

// addCredential adds one of ours, and returns its placeholder. source may be nil if c says where the value is.
func (p *preparation) addCredential(c policy.Credential, source credentials.Source) string {
	c.Placeholder = credentials.FilePlaceholder(c.Variable)
	p.policy.Net.Credentials = append(p.policy.Net.Credentials, c)
	if source != nil {
		p.sources[c.Variable] = source
	}
	return c.Placeholder
}

// addKey adds a credential for a key, unless that is empty, and returns its placeholder or "".
func (p *preparation) addKey(host, variable, key string) string {
	p.home.noteLogins(key)
	switch name := p.credentialName(variable); {
	case name != "" && p.sources[name] == nil: // the operator's own
		return p.offerValue(variable, key)
	case key == "":
		return ""
	}
	return p.addCredential(policy.Credential{Host: host, Variable: variable}, fixed(key))
}

func fixed(secret string) credentials.Source {
	return func(context.Context, string) (credentials.Value, error) {
		return credentials.Value{Secret: secret}, nil
	}
}

// addHelper adds a credential for the key that a command line prints, and returns its placeholder.
func (p *preparation) addHelper(host, variable, commandLine string) string {
	// As words, the program can be checked not to be one that a sandbox wrote.
	argv, err := shell.Fields(commandLine, os.Getenv)
	if err != nil || len(argv) == 0 || strings.Contains(argv[0], "=") {
		argv = []string{"sh", "-c", commandLine}
	}
	p.withholdHelper(slices.Concat(p.hostShell().Words(commandLine)...)...)
	return p.addCredential(policy.Credential{Host: host, Variable: variable, Command: argv}, nil)
}

// credentialName returns the name of the credential whose placeholder a variable holds, or "".
func (p *preparation) credentialName(variable string) string {
	entries, _ := credentials.Parse(p.policy.Net.Credentials) // the engine reports what is wrong with them
	for _, entry := range entries {
		if slices.Contains(entry.Variables, variable) {
			return entry.Name()
		}
	}
	return ""
}

func (p *preparation) hasCredential(variable string) bool { return p.credentialName(variable) != "" }

// offerValue gives a value from the client's settings to the operator's credential for that variable, if it has no other
// source. It returns the placeholder.
func (p *preparation) offerValue(variable, value string) string {
	name := p.credentialName(variable)
	hasSource := slices.ContainsFunc(p.policy.Net.Credentials, func(c policy.Credential) bool {
		return c.Variable == name && (c.File != "" || len(c.Command) > 0 || c.GitHelper)
	})
	if value != "" && !hasSource && os.Getenv(name) == "" && p.sources[name] == nil {
		p.sources[name] = fixed(value)
	}
	return credentials.FilePlaceholder(name)
}

// warnOfNoLogin is for a client that has no credential. A login that was made inside would be in reach of every command.
func (p *preparation) warnOfNoLogin(variable string) {
	if len(p.policy.Net.Credentials) == 0 {
		p.warnings = append(p.warnings, fmt.Sprintf("no login for %s was found in its files or variables; log in with it on the host, or set %s", p.client.name, variable))
	}
}

// writeLogin writes the stand-in for a file of logins. The caller has left only placeholders in it.
func (p *preparation) writeLogin(name string, file settingsFile) {
	p.home.write(name, file.format.encode(file.tree))
	source := mounts.RealPath(file.path)
	for _, granted := range slices.Concat(p.policy.Read, p.policy.Write) { // as by --read ~
		if policy.Beneath(source, mounts.RealPath(p.dirs.Path(granted, p.policy.Workspace))) {
			p.policy.Hidden = append(p.policy.Hidden, mounts.Quote(source))
		}
	}
}

// addHeaders turns the logins among the headers for a host into credentials.
func (p *preparation) addHeaders(host, owner string, headers tree) {
	for _, header := range headers.keys() {
		if value := headers.text(header); reference().MatchString(value) || withoutLogin(header, value) != value {
			headers[header] = p.addSetting(host, variableFor(owner, header), value)
		}
	}
}

// addSetting adds a credential for a setting that holds a login or refers to one, and returns what the setting is to hold.
func (p *preparation) addSetting(host, variable, value string) string {
	match := reference().FindStringSubmatch(value)
	switch {
	case match == nil:
		return p.addKey(host, variable, value)
	case match[3] != "":
		placeholder := p.addCredential(policy.Credential{Host: host, Variable: variable, File: match[3]}, nil)
		return strings.Replace(value, "{file:"+match[3]+"}", placeholder, 1)
	}
	referred := match[1] + match[2]
	p.addKey(host, referred, p.env[referred])
	return value
}

// variableFor makes up the name of a credential whose value is in no variable.
func variableFor(words ...string) string {
	return "BULKHEAD_" + strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(strings.Join(words, "_")))
}
