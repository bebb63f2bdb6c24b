package audit

import "strings"

// This file lists the programs that take a secret through an option whose name does not say so.

// secretOptions says which of a program's options hold a secret. Short options are given as a string of their letters.
type secretOptions struct {
	secret   string // the value is the secret
	attached string // the same, but only as in -pVALUE: a word after -p is something else
	login    string // the value is a name, a separator and the secret
	long     string // a long option that is like login
	// switches are the short options with no value, which can come before the others in a cluster such as -su.
	switches string
	// subcommand, if set, must come first: in `docker run`, -p is a port.
	subcommand string
	// wraps is set if the options after the first secret are those of another program.
	wraps bool
	// lastOperand is set if the command ends in the secret.
	lastOperand bool
}

// secretOptionsOf takes a program's name without its directory.
func secretOptionsOf(program string) (options secretOptions, ok bool) {
	switch strings.TrimSuffix(program, ".exe") {
	case "curl":
		options = secretOptions{login: "uUE", long: "--proxy-user", switches: "012346#aBfgGiIjJklLnNOpqRsSvZ"}
	case "http", "https", "xh":
		options = secretOptions{login: "a"}
	case "mysql", "mysqldump", "mysqladmin", "mysqlimport", "mysqlshow", "mysqlcheck", "mysqlpump", "mysqlsh", "mysqlbinlog",
		"mariadb", "mariadb-dump", "mariadb-admin":
		options = secretOptions{attached: "p", switches: "ABCEfHNnqrstvX"}
	case "7z", "7za", "7zz", "rar", "unrar":
		options = secretOptions{attached: "p"}
	case "mongo", "mongosh", "mongodump", "mongorestore", "mongoexport", "mongoimport", "cqlsh", "cypher-shell", "twine",
		"useradd", "usermod":
		options = secretOptions{secret: "p"}
	case "redis-cli", "valkey-cli":
		options = secretOptions{secret: "a"}
	case "sqlcmd", "bcp", "zip", "unzip", "ipmitool", "mosquitto_pub", "mosquitto_sub": //nolint:misspell // as the programs spell it
		options = secretOptions{secret: "P", switches: "jmoqr"}
	case "ldapsearch", "ldapadd", "ldapmodify", "ldapdelete", "ldapwhoami":
		options = secretOptions{secret: "w", switches: "xLZ"}
	case "ssh-keygen":
		options = secretOptions{secret: "NP", switches: "pqy"}
	case "sshpass":
		options = secretOptions{secret: "p", switches: "v", wraps: true}
	case "smbclient", "rpcclient":
		options = secretOptions{login: "U"}
	case "lftp":
		options = secretOptions{login: "u"}
	case "docker", "podman", "buildah", "skopeo", "nerdctl", "helm", "oras", "crane", "az", "oc", "cf":
		options = secretOptions{secret: "p", subcommand: "login"}
	case "gh":
		options = secretOptions{secret: "b", subcommand: "secret"}
	case "openssl":
		options = secretOptions{secret: "kK", subcommand: "enc"}
	case "htpasswd":
		options = secretOptions{lastOperand: true}
	default:
		return options, false
	}
	return options, true
}

// find passes hide each secret among the arguments of the program.
func (o secretOptions) find(args []shellWord, hide func(shellWord, span)) {
	if o.subcommand != "" {
		for len(args) > 0 && args[0].text != o.subcommand {
			args = args[1:]
		}
	}
	inBatchMode := false // htpasswd -b
	for i, arg := range args {
		if len(arg.text) < 2 || arg.text[0] != '-' {
			continue
		}
		inBatchMode = inBatchMode || strings.Contains(arg.text, "b")
		value, from, isLogin, ok := o.valueOf(arg, args[i+1:])
		if !ok {
			continue
		}
		if isLogin {
			hide(value, passwordIn(value.text, from))
		} else if !isPortMapping(value.text[from:]) { // docker run --name mongo -p 80:80
			hide(value, span{from, len(value.text)})
		}
		if o.wraps {
			return
		}
	}
	if o.lastOperand && inBatchMode {
		last := args[len(args)-1]
		hide(last, span{0, len(last.text)})
	}
}

// valueOf returns the word that holds the value of a secret option, and where in that word the value starts.
func (o secretOptions) valueOf(option shellWord, following []shellWord) (value shellWord, from int, isLogin, ok bool) {
	if name, _, _ := strings.Cut(option.text, "="); name == o.long {
		isLogin = true
		from = len(name + "=")
	} else {
		at := skip(option.text, 1, o.switches)
		if at == len(option.text) {
			return value, 0, false, false
		}
		letter := option.text[at : at+1]
		from = at + 1
		if strings.Contains(o.attached, letter) {
			return option, from, false, true
		}
		isLogin = strings.Contains(o.login, letter)
		if !isLogin && !strings.Contains(o.secret, letter) {
			return value, 0, false, false
		}
	}
	if from < len(option.text) {
		return option, from, isLogin, true
	}
	if len(following) == 0 {
		return value, 0, false, false
	}
	return following[0], 0, isLogin, true
}

// passwordIn returns the secret of the login at text[from:]. With an empty password, the name is a key.
func passwordIn(text string, from int) span {
	separator := until(text, from, ":")
	if separator == len(text) {
		separator = until(text, from, "%,") // Samba's and lftp's
	}
	switch separator {
	case len(text):
		return span{}
	case len(text) - 1:
		return span{from, separator}
	}
	return span{separator + 1, len(text)}
}

// isPortMapping also holds for a user and a group, as in 1000:1000.
func isPortMapping(text string) bool {
	return strings.Contains(text, ":") && strings.Trim(text, "0123456789.:") == ""
}
