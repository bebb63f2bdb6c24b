package logins

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// place is where a value lies in a nested file.
type place struct {
	key     string // with those of the tables above, joined by dots
	name    string // the last of them
	host    string
	isLogin bool // so is everything beneath
}

// namingTables have keys that the user chose, such as the name of a registry or a tool. Those say nothing of logins.
var namingTables = []string{"registries", "source", "tools", "alias", "scopes", "npmScopes", "npmRegistries", "repositories"}

// loginTables hold nothing but logins, whatever their keys are.
var loginTables = []string{"http-basic", "pypi-token", "npmAuthIdent"}

func (p place) child(name string) place {
	child := place{key: strings.TrimPrefix(p.key+"."+name, "."), name: name, host: cmp.Or(hostOf(name), p.host), isLogin: p.isLogin}
	if slices.Contains(namingTables, p.name) {
		child.name = ""
	}
	child.isLogin = child.isLogin || isLoginKey(child.name) || slices.Contains(loginTables, name)
	return child
}

// isAddressKey reports whether a setting names the registry to which the logins beside it belong.
func isAddressKey(name string) bool {
	return slices.Contains([]string{"url", "index", "registry", "npmRegistryServer"}, name)
}

// scalar returns the text to write at a place, and whether to write any.
func (s *stripper) scalar(at place, text string) (string, bool) {
	if isSwitch(text) {
		return text, true
	}
	if at.isLogin || looksRandom(text) {
		standIn := s.withhold(Login{Host: at.host, Key: at.key})
		return standIn, standIn != ""
	}
	return s.words(at.key, text), true
}

// value strips what TOML or JSON decodes to, and reports whether anything is left of it.
func (s *stripper) value(at place, value any) (any, bool) {
	switch value := value.(type) {
	case string:
		return s.scalar(at, value)
	case bool, nil:
		return value, true
	case []any:
		kept := []any{}
		for _, item := range value {
			if item, ok := s.value(at, item); ok {
				kept = append(kept, item)
			}
		}
		return kept, len(kept) > 0 || len(value) == 0
	case map[string]any:
		names := slices.Sorted(maps.Keys(value))
		for _, name := range names {
			if address, ok := value[name].(string); ok && isAddressKey(name) {
				at.host = cmp.Or(hostOf(address), at.host)
			}
		}
		kept := map[string]any{}
		for _, name := range names {
			bare := s.addresses(at.key, name)
			if item, ok := s.value(at.child(bare), value[name]); ok {
				kept[bare] = item
			}
		}
		return kept, len(kept) > 0 || len(value) == 0
	}
	if at.isLogin { // a password of digits
		s.withhold(Login{Host: at.host, Key: at.key})
	}
	return value, !at.isLogin
}

func (s *stripper) toml(text string) (string, error) {
	var tree map[string]any
	if err := toml.Unmarshal([]byte(text), &tree); err != nil {
		return "", err
	}
	kept, _ := s.value(place{}, tree)
	if len(s.found) == 0 && !strings.Contains(text, "#") {
		return text, nil // which keeps the order of its keys
	}
	encoded, err := toml.Marshal(kept)
	return string(encoded), err
}

func (s *stripper) json(text string) (string, error) {
	var tree any
	if err := json.Unmarshal([]byte(text), &tree); err != nil {
		return "", err
	}
	kept, _ := s.value(place{}, tree)
	encoded, err := json.MarshalIndent(kept, "", "  ")
	return string(encoded) + "\n", err
}

func (s *stripper) yaml(text string) (string, error) { return s.yamlWith(text, place.child) }

// bundlerConfig is YAML in which a login's key is the name of its host: BUNDLE_GEMS__EXAMPLE__COM.
func (s *stripper) bundlerConfig(text string) (string, error) {
	var values map[string]any
	_ = yaml.Unmarshal([]byte(text), &values) // yamlWith reports a file that does not parse
	return s.yamlWith(text, func(parent place, name string) place {
		at := parent.child(name)
		setting := strings.ToLower(strings.TrimPrefix(name, "BUNDLE_"))
		group, rest, dotted := strings.Cut(strings.ReplaceAll(setting, "___", "-"), "__")
		// gem.test is a setting, and gem.fury.io a host.
		isGroup := slices.Contains([]string{"build", "local", "gem", "path"}, group) && !strings.Contains(rest, "__")
		if group == "mirror" {
			isGroup = isMirrorSetting(rest, values[name])
		}
		if (dotted && !isGroup) || setting == "localhost" || (strings.Contains(setting, "://") && !isGroup) {
			host := strings.NewReplacer("___", "-", "__", ".").Replace(setting)
			at.isLogin, at.host = true, cmp.Or(hostOf(host), host)
		}
		return at
	})
}

// isMirrorSetting tells Bundler's mirror.SOURCE, whose value is an address, from the login for a host such as
// mirror.example.com. source is what follows "mirror" in the key.
func isMirrorSetting(source string, value any) bool {
	address, _ := value.(string)
	return strings.Contains(address, "://") || strings.HasSuffix(strings.TrimSuffix(source, "/"), "fallback_timeout")
}

// yamlWith works on the parsed nodes, which keep the order and the spelling of keys: Ruby's :sources is no plain string.
func (s *stripper) yamlWith(text string, child func(place, string) place) (string, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil || len(document.Content) == 0 {
		return "", err
	}
	top := document.Content[0]
	if !s.node(place{}, top, child) {
		return "", nil
	}
	encoded, err := yaml.Marshal(top)
	return string(encoded), err
}

// node strips a node in place, and reports whether anything is left of it.
func (s *stripper) node(at place, node *yaml.Node, child func(place, string) place) bool {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	before := len(node.Content)
	switch node.Kind {
	case yaml.AliasNode:
		if at.isLogin { // the login is written elsewhere, under any name
			s.withhold(Login{Host: at.host, Key: at.key})
			*node.Alias = yaml.Node{Kind: yaml.ScalarNode, Anchor: node.Alias.Anchor, Value: placeholder}
		}
		return !at.isLogin
	case yaml.ScalarNode:
		var kept bool
		if node.Value, kept = s.scalar(at, node.Value); at.isLogin && !isSwitch(node.Value) {
			node.Tag = "!!str"
		}
		return kept || node.Anchor != ""
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			if isAddressKey(pair[0].Value) {
				at.host = cmp.Or(hostOf(pair[1].Value), at.host)
			}
		}
		var kept []*yaml.Node
		for pair := range slices.Chunk(node.Content, 2) {
			key, value := pair[0], pair[1]
			key.HeadComment, key.LineComment, key.FootComment = "", "", ""
			key.Value = s.addresses(at.key, key.Value)
			if key.Kind == yaml.ScalarNode && s.node(child(at, key.Value), value, child) {
				kept = append(kept, key, value)
			}
		}
		node.Content = kept
	default:
		node.Content = slices.DeleteFunc(node.Content, func(item *yaml.Node) bool { return !s.node(at, item, child) })
	}
	return len(node.Content) > 0 || before == 0 || node.Anchor != ""
}
