package policy

import (
	"reflect"
	"slices"
	"time"
)

// Credential is a login that commands can use and never hold. They get a placeholder, and the proxy puts the real value in
// the headers of requests to Host. It holds no secret itself, only where to find one.
type Credential struct {
	// Host is HOST[:PORT] or *.SUFFIX[:PORT], where the port is 443 unless given, or the name of a ready-made entry.
	Host string `json:"Host"`
	// Variable holds the placeholder inside. Bulkhead's own variable of that name holds the value, unless a source is given.
	Variable string `json:"Variable,omitzero"`

	// File, Command and GitHelper are the other sources of the value, of which at most one is set.
	File      string   `json:"File,omitzero"`      // a file on the host, read for each request
	Command   []string `json:"Command,omitzero"`   // a program on the host with its arguments, which prints the value
	GitHelper bool     `json:"GitHelper,omitzero"` // the password that git's credential helper has for Host
	// Field, if set, takes the file or the output as JSON, and names the value in it, as in "tokens.access".
	Field string `json:"Field,omitzero"`
	// Lifetime is how long the value from a program is used before the program is asked again. Zero means 15 minutes.
	Lifetime time.Duration `json:"Lifetime,omitzero"`

	// Username is what git sends with the value, where a URL names no user.
	Username string `json:"Username,omitzero"`
	// Allow lists the only requests that may carry the value, each as "METHOD /PATH". Empty means all.
	Allow []string `json:"Allow,omitzero"`
	// Placeholder replaces the random one, for a client that checks the shape of its login.
	Placeholder string `json:"Placeholder,omitzero"`
}

func cloneCredentials(list []Credential) []Credential {
	list = slices.Clone(list)
	for i, c := range list {
		list[i].Command = slices.Clone(c.Command)
		list[i].Allow = slices.Clone(c.Allow)
	}
	return list
}

// addsLogins reports whether n lets commands use a login that ceiling does not.
func (n Net) addsLogins(ceiling Net) bool {
	isNew := func(c Credential) bool {
		return !slices.ContainsFunc(ceiling.Credentials, func(have Credential) bool { return reflect.DeepEqual(c, have) })
	}
	return (n.SSHAgent && !ceiling.SSHAgent) || slices.ContainsFunc(n.Credentials, isNew)
}
