package mask

import (
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// variable is one assignment in a .env file.
type variable struct {
	name string
	// forms are the value as it is written and, if that differs, as a program gets it.
	forms []string
	// disabled means that the line is commented out.
	disabled bool
}

// Variables returns what the text of a .env file sets.
func Variables(text string) map[string]string {
	set := map[string]string{}
	for _, v := range parseDotenv(text) {
		if !v.disabled {
			set[v.name] = v.forms[len(v.forms)-1]
		}
	}
	return set
}

// parseDotenv reads assignments as the common loaders do, and passes over any other line. One that is commented out counts,
// since that is how people keep a second key at hand.
func parseDotenv(text string) (variables []variable) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	for text != "" {
		line, rest, _ := strings.Cut(text, "\n")
		name, value, assigns := strings.Cut(line, "=")
		name = strings.TrimSpace(strings.TrimPrefix(strings.TrimLeft(name, "# \t"), "export "))
		if !assigns || name == "" || strings.ContainsAny(name, " \t\"'") {
			text = rest
			continue
		}
		value = strings.TrimLeft(value, " \t")
		fromValue := text[len(line)-len(value):]
		v := variable{name: name, disabled: strings.HasPrefix(strings.TrimSpace(line), "#")}
		if end := closingQuote(fromValue); end > 0 {
			v.forms = []string{fromValue[1:end]}
			if fromValue[0] == '"' {
				v.forms = slices.Compact(append(v.forms, strings.NewReplacer(`\n`, "\n", `\"`, `"`, `\\`, `\`, `\$`, "$").Replace(v.forms[0])))
			}
			_, rest, _ = strings.Cut(fromValue[end:], "\n")
		} else {
			value, _, _ = strings.Cut(strings.ReplaceAll(value, "\t#", " #"), " #")
			v.forms = []string{strings.TrimSpace(value)}
		}
		variables = append(variables, v)
		text = rest
	}
	return variables
}

// closingQuote returns where the quoted value at the start of text ends, or -1 if there is none.
func closingQuote(text string) int {
	if text == "" || !strings.ContainsAny(text[:1], "\"'`") {
		return -1
	}
	for at := 1; at < len(text); at++ {
		if text[at] == text[0] {
			return at
		}
		if text[at] == '\\' && text[0] == '"' {
			at++
		}
	}
	return -1
}

// secretsIn returns the secret-looking values of a .env file.
func secretsIn(text string) (secrets []Secret) {
	for _, v := range parseDotenv(text) {
		for _, form := range v.forms {
			for _, part := range secretParts(v.name, form) {
				secrets = append(secrets, Secret{Name: v.name, Value: part, Mask: "[masked:" + v.name + "]"})
			}
		}
	}
	return secrets
}

// secretParts returns what to mask of a value.
func secretParts(name, value string) (parts []string) {
	if inFields := secretsOfJSON(value); len(inFields) > 0 {
		return inFields
	}
	if before, afterScheme, isURL := strings.Cut(value, "://"); isURL && !strings.Contains(value, "\n") {
		return append(secretsOfSettings(before), secretsOfURL(afterScheme)...)
	}
	if named := hasSecretName(name) && couldBeSecret(value); !named && !looksRandom(name, value) {
		return secretsOfSettings(value)
	}
	if !strings.Contains(value, "\n") {
		return []string{value}
	}
	// Each line of a key is masked by itself, since a diff or a terminal changes what lies between them.
	const shortestLine = 12
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= shortestLine && !strings.HasPrefix(line, "-----") {
			parts = append(parts, line)
		}
	}
	return parts
}

// secretsOfJSON returns the secrets in the fields of a JSON object, such as a cloud service account's private key.
func secretsOfJSON(value string) (parts []string) {
	if !strings.HasPrefix(value, "{") {
		return nil
	}
	// The fields are not decoded as a whole, since a loader may have turned each \n in them into a line break.
	for _, field := range jsonField().FindAllStringSubmatch(value, -1) {
		key, text := field[1], strings.ReplaceAll(field[2], `\n`, "\n")
		parts = append(parts, secretParts(key, text)...)
	}
	return parts
}

var jsonField = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)*)"`) })

// secretsOfSettings returns the secrets in a connection string, such as "Server=db;Password=x" or "host=db password=x".
func secretsOfSettings(value string) (parts []string) {
	for setting := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(";, \n", r) }) {
		key, text, _ := strings.Cut(setting, "=")
		if text = strings.Trim(text, `"'`); hasSecretName(key) && couldBeSecret(text) || looksRandom(key, text) {
			parts = append(parts, text)
		}
	}
	return parts
}

// secretsOfURL returns the password of a URL, and the tokens elsewhere in it, as in a webhook's.
func secretsOfURL(afterScheme string) (parts []string) {
	if at := strings.LastIndexByte(afterScheme, '@'); at >= 0 {
		if _, password, _ := strings.Cut(afterScheme[:at], ":"); couldBeSecret(password) {
			decoded, _ := url.PathUnescape(password) // if it does not decode, the empty text is passed over
			parts = append(parts, password, decoded)
		}
	}
	for part := range strings.FieldsFuncSeq(afterScheme, func(r rune) bool { return strings.ContainsRune("/:@?&;", r) }) {
		key, value, _ := strings.Cut(part, "=")
		if hasSecretName(key) && couldBeSecret(value) {
			parts = append(parts, value)
		} else if looksRandom(key, part) && !strings.Contains(part, ".") {
			parts = append(parts, part)
		}
	}
	return parts
}

func wordsOf(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '_' || r == '-' || r == '.' })
}

func hasSecretName(name string) bool {
	words := wordsOf(name)
	// TOKEN_URL and KEY_FILE say something about a secret, and hold none.
	about := strings.Fields("url uri host file path dir name id type ttl expiry expires length size header provider method algorithm mode")
	if len(words) == 0 || slices.Contains(about, words[len(words)-1]) {
		return false
	}
	return slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains(strings.Fields("key keys pass pwd pw pat auth salt pepper private dsn"), word) ||
			slices.ContainsFunc(strings.Fields("secret token passw passphrase apikey credential"), func(part string) bool {
				return strings.Contains(word, part)
			})
	})
}

// couldBeSecret leaves out what is too common to mask: with DB_PASSWORD=postgres, no output could name the database.
func couldBeSecret(value string) bool {
	const shortest = 6
	common := strings.Fields(`password postgres postgresql secret changeme example default development production
		testing localhost enabled disabled required optional undefined mariadb mongodb rabbitmq keycloak minioadmin`)
	isReference := strings.HasPrefix(value, "${") || strings.HasPrefix(value, "./") || strings.HasPrefix(value, "~/")
	isNumber := strings.Trim(value, "0123456789") == "" && len(value) < 10
	return len(value) >= shortest && !isReference && !isNumber && !slices.Contains(common, strings.ToLower(value))
}

// LooksLikeToken reports whether a word has the shape of a key or a token.
func LooksLikeToken(word string) bool { return looksRandom("", word) }

// looksRandom recognises a token under a name that does not give it away.
func looksRandom(name, value string) bool {
	for _, prefix := range strings.Fields("ghp_ gho_ ghs_ github_pat_ glpat- sk- sk_live_ sk_test_ rk_live_ whsec_ xoxb- xoxp- npm_ pypi- AKIA AIza") {
		if strings.HasPrefix(value, prefix) && len(value) >= len(prefix)+12 {
			return true
		}
	}
	public := strings.Fields("public publishable id sha commit version revision digest checksum image model")
	if slices.ContainsFunc(wordsOf(name), func(word string) bool { return slices.Contains(public, word) }) {
		return false
	}
	// Words joined by punctuation have no long run of letters and digits, however long they are.
	const shortestRun, leastEntropy = 20, 3.0
	isPunctuation := func(r rune) bool {
		return !strings.ContainsRune("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+", r)
	}
	return !strings.HasPrefix(value, "/") && slices.ContainsFunc(strings.FieldsFunc(value, isPunctuation), func(run string) bool {
		return len(run) >= shortestRun && strings.ContainsAny(run, "0123456789") && entropy(run) >= leastEntropy
	})
}

// entropy is in bits for each byte.
func entropy(text string) (bits float64) {
	var counts [256]int
	for _, c := range []byte(text) {
		counts[c]++
	}
	for _, count := range counts {
		if count > 0 {
			share := float64(count) / float64(len(text))
			bits -= share * math.Log2(share)
		}
	}
	return bits
}
