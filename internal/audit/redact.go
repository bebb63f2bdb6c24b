package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	redacted = "[REDACTED]"
	// maxText caps each text other than output. It is twice what Linux allows one argument.
	maxText = 256 << 10
)

// Redactor removes secrets from text. The zero Redactor knows no values, and finds secrets by their labels and shapes.
type Redactor struct {
	known []*knownSecrets
	keys  []*regexp.Regexp
	// harmless, which may be nil, goes with the keys.
	harmless *harmlessTexts
}

// NewRedactor takes what Options has as Secrets and RedactKeys.
func NewRedactor(secrets, keyPatterns []string) (Redactor, error) {
	rd := Redactor{harmless: new(harmlessTexts)}
	for _, pattern := range keyPatterns {
		re, err := regexp.Compile("(?i)" + pattern)
		if err != nil {
			return rd, fmt.Errorf("audit redact pattern %q is not a regular expression: %w", pattern, err)
		}
		rd.keys = append(rd.keys, re)
	}
	return rd.With(secrets), nil
}

// CheckPatterns says whether Open would take these as Options.RedactKeys.
func CheckPatterns(keyPatterns []string) error {
	_, err := NewRedactor(nil, keyPatterns)
	return err
}

// Redact returns text without what looks like a secret.
func Redact(text string) string { return Redactor{}.Text(text) }

// With returns a Redactor that knows more secrets.
func (rd Redactor) With(secrets []string) Redactor {
	if more := newKnownSecrets(secrets); more != nil {
		rd.known = append(slices.Clip(rd.known), more)
	}
	return rd
}

// ForCommand returns a Redactor that also knows the secrets in a command, for the texts that may repeat them unlabelled.
func (rd Redactor) ForCommand(command string) Redactor { return rd.With(rd.valuesIn(command)) }

// Strings redacts the string values of a valid JSON document. Its names, types and layout stay, so it decodes as before.
func (rd Redactor) Strings(document []byte) []byte {
	rest, out := string(document), make([]byte, 0, len(document))
	for {
		before, literal, after, found := cutString(rest)
		if !found {
			return append(out, rest...)
		}
		rest = after
		if _, isKey := cutColon(rest); !isKey {
			text := unquote(literal)
			literal = requote(literal, text, rd.Text(text))
		}
		out = append(append(out, before...), literal...)
	}
}

// cutString cuts JSON around its first string, which keeps its quotes.
func cutString(document string) (before, literal, after string, found bool) {
	start := strings.IndexByte(document, '"')
	if start < 0 {
		return "", "", "", false
	}
	end := closingQuote(document, start)
	if end == len(document) {
		return "", "", "", false
	}
	return document[:start], document[start : end+1], document[end+1:], true
}

func cutColon(document string) (value string, found bool) {
	return strings.CutPrefix(strings.TrimLeft(document, " \t\r\n"), ":")
}

func unquote(literal string) string {
	if !strings.Contains(literal, `\`) {
		return literal[1 : len(literal)-1]
	}
	var text string
	_ = json.Unmarshal([]byte(literal), &text) // a bad escape fails when the record is encoded
	return text
}

// requote returns the literal for clean, which is the given one if clean is still its text.
func requote(literal, text, clean string) string {
	if clean == text {
		return literal
	}
	quoted, _ := json.Marshal(clean) // a string always encodes
	return string(quoted)
}

// record redacts and then caps r: the other way round, a cut could leave half a secret that no
// longer matches. It changes no slice or map that r shares with the caller.
func (rd Redactor) record(r *Record, maxOutput int) error {
	rd = rd.With(r.Secrets)
	r.Secrets = nil
	if r.Hidden {
		r.Input = redacted
	}
	r.HostsReached, r.HostsRefused = slices.Clone(r.HostsReached), slices.Clone(r.HostsRefused)
	for _, s := range []*string{&r.JobID, &r.Session, &r.User, &r.Dir, &r.Workspace, &r.Profile} {
		*s = Clip(rd.Text(*s), maxText)
	}
	for _, hosts := range [][]string{r.HostsReached, r.HostsRefused} {
		for i, host := range hosts {
			hosts[i] = rd.Text(host)
		}
	}
	// Only from here on, or a command could keep a host out of the log by calling its name a password.
	rd = rd.ForCommand(r.Command)
	for _, s := range []*string{&r.Command, &r.Purpose, &r.Input} {
		*s = Clip(rd.Text(*s), maxText)
	}
	// A code such as credential_unavailable would pass for the name of a secret, and the next word for its value.
	message := strings.TrimPrefix(r.Reason, r.Code+": ")
	r.Reason = Clip(strings.TrimSuffix(r.Reason, message)+rd.Text(message), maxText)
	r.Stdout = clip(rd.Text(plain(r.Stdout)), maxOutput, r.Unseen[0])
	r.Stderr = clip(rd.Text(plain(r.Stderr)), maxOutput, r.Unseen[1])
	r.Receipt = rd.json(r.Receipt)
	if len(r.Details) == 0 {
		return nil
	}
	// Going through JSON reaches into structs and typed maps too.
	details, err := json.Marshal(r.Details)
	if err != nil {
		return err
	}
	r.Details = nil
	return decode(rd.json(details), &r.Details)
}

// plain removes the escapes that set colours or move the cursor: grep and jq put them inside a secret, and between it and
// its name. Those that carry text, such as a title, stay and are redacted as text.
func plain(output string) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(output, "\x1b")
		if !found && out.Len() == 0 {
			return output
		}
		if out.WriteString(before); !found {
			return out.String()
		}
		end := skip(after, 1, "0123456789:;<=>?")
		if end < len(after) && (after[0] == '[' || after[0] == '(') && '@' <= after[end] && after[end] <= '~' {
			output = after[end+1:]
		} else {
			out.WriteByte('\x1b')
			output = after
		}
	}
}

// decode keeps large integers exact.
func decode(doc []byte, v any) error {
	dec := json.NewDecoder(bytes.NewReader(doc))
	dec.UseNumber()
	return dec.Decode(v)
}

// json redacts and caps the strings of a document, and replaces the values of secret-looking
// keys, leaving the order of members alone. It does not validate.
func (rd Redactor) json(raw []byte) []byte {
	if len(raw) == 0 {
		return nil
	}
	doc, out := strings.ToValidUTF8(string(raw), "\uFFFD"), make([]byte, 0, len(raw))
	afterFlag := false // the previous string was like "--password"
	for {
		between, literal, after, found := cutString(doc)
		if !found {
			return append(out, doc...)
		}
		doc = after
		text := unquote(literal)
		value, isKey := cutColon(doc)
		clean := Clip(rd.Text(text), maxText)
		if afterFlag && !isKey && strings.TrimSpace(between) == "," && !strings.HasPrefix(text, "-") {
			clean = redacted
		}
		afterFlag = rd.secretFlag(text)
		out = append(append(out, between...), requote(literal, text, clean)...)
		if isKey && rd.secretKey(text) && text != "credentials_used" { // in a receipt, that has only names
			dec := json.NewDecoder(strings.NewReader(value))
			if dec.Decode(new(json.RawMessage)) != nil {
				return append(out, doc...)
			}
			out, doc = append(out, `:"`+redacted+`"`...), value[dec.InputOffset():]
		}
	}
}

// Clip keeps limit bytes of s, half from each end, and says between them how many it left out.
func Clip(s string, limit int) string { return clip(s, limit, 0) }

// clip is Clip for a text from whose middle unseen bytes are missing already.
func clip(s string, limit int, unseen int64) string {
	if len(s) <= limit && unseen == 0 {
		return s
	}
	limit = min(limit, len(s))
	head, tail := limit/2, len(s)-(limit-limit/2)
	for head > 0 && !utf8.RuneStart(s[head]) {
		head--
	}
	for tail < len(s) && !utf8.RuneStart(s[tail]) {
		tail++
	}
	return fmt.Sprintf("%s[… %d bytes omitted …]%s", s[:head], int64(tail-head)+unseen, s[tail:])
}
