package logins

import (
	"cmp"
	"encoding/xml"
	"errors"
	"io"
	"slices"
	"strings"
)

// element is a node of Maven's settings.xml or of NuGet.Config. Neither mixes text with elements.
type element struct {
	name       string
	attributes []xml.Attr
	text       string
	children   []*element
}

const deepestElement = 64

func (s *stripper) xml(text string) (string, error) {
	document, err := parseXML(text)
	if err != nil {
		return "", err
	}
	hosts := map[string]string{}
	document.findHosts(hosts)
	var out strings.Builder
	out.WriteString(xml.Header)
	for _, top := range document.children {
		s.element(place{}, top, hosts)
		top.write(&out, "")
	}
	return out.String(), nil
}

func parseXML(text string) (*element, error) {
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) {
		latin1, err := io.ReadAll(input) // the one other encoding that these files are saved in
		runes := make([]rune, len(latin1))
		for i, b := range latin1 {
			runes[i] = rune(b)
		}
		return strings.NewReader(string(runes)), err
	}
	open := []*element{{}}
	for {
		token, err := decoder.RawToken()
		if errors.Is(err, io.EOF) && len(open) == 1 {
			return open[0], nil
		} else if err != nil {
			return nil, err
		}
		current := open[len(open)-1]
		switch token := token.(type) {
		case xml.StartElement:
			child := &element{name: qualified(token.Name), attributes: token.Attr}
			current.children = append(current.children, child)
			if open = append(open, child); len(open) > deepestElement {
				return nil, errors.New("elements are nested too deeply")
			}
		case xml.EndElement:
			if len(open) == 1 || current.name != qualified(token.Name) {
				return nil, errors.New("an element is closed that is not open")
			}
			open = open[:len(open)-1]
		case xml.CharData:
			current.text += string(token)
		}
	}
}

func qualified(name xml.Name) string { return strings.TrimPrefix(name.Space+":"+name.Local, ":") }

// field returns the text of a child, or else the value of an attribute.
func (e *element) field(name string) string {
	for _, child := range e.children {
		if child.name == name {
			return strings.TrimSpace(child.text)
		}
	}
	for _, attribute := range e.attributes {
		if attribute.Name.Local == name {
			return attribute.Value
		}
	}
	return ""
}

// findHosts maps the names of Maven's repositories and of NuGet's sources to their hosts. Logins refer to them by name.
func (e *element) findHosts(hosts map[string]string) {
	if host := hostOf(cmp.Or(e.field("url"), e.field("value"))); host != "" {
		hosts[cmp.Or(e.field("id"), e.field("key"))] = host
	}
	delete(hosts, "")
	for _, child := range e.children {
		child.findHosts(hosts)
	}
}

// element strips an element in place, and reports whether it stays.
func (s *stripper) element(parent place, e *element, hosts map[string]string) bool {
	name := e.name
	if key := e.field("key"); e.name == "add" && !slices.Contains([]string{"packageSources", "disabledPackageSources"}, parent.name) {
		name = key // NuGet's way to write a setting
	}
	at := parent.child(name)
	at.host = cmp.Or(hosts[e.field("id")], hosts[strings.ReplaceAll(e.name, "_x0020_", " ")], e.field("host"), at.host)
	stays := true
	for i, attribute := range e.attributes {
		local := attribute.Name.Local
		if local == "key" || local == "xmlns" || attribute.Name.Space != "" {
			e.attributes[i].Value = s.addresses(at.key, attribute.Value)
			continue
		}
		where := at
		where.isLogin = at.isLogin || isLoginKey(local)
		value, kept := s.scalar(where, attribute.Value)
		e.attributes[i].Value, stays = value, stays && kept
	}
	if len(e.children) == 0 {
		text, kept := s.scalar(at, strings.TrimSpace(e.text))
		e.text = text
		return stays && kept
	}
	e.children = slices.DeleteFunc(e.children, func(child *element) bool { return !s.element(at, child, hosts) })
	e.text = ""
	return stays && len(e.children) > 0
}

func (e *element) write(out *strings.Builder, indent string) {
	out.WriteString(indent + "<" + e.name)
	for _, attribute := range e.attributes {
		out.WriteString(" " + qualified(attribute.Name) + `="`)
		_ = xml.EscapeText(out, []byte(attribute.Value)) // a Builder never fails
		out.WriteString(`"`)
	}
	out.WriteString(">")
	_ = xml.EscapeText(out, []byte(e.text))
	if len(e.children) > 0 {
		out.WriteString("\n")
		for _, child := range e.children {
			child.write(out, indent+"  ")
		}
		out.WriteString(indent)
	}
	out.WriteString("</" + e.name + ">\n")
}
