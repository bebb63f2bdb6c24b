package credentials

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
)

// limit is one kind of request that may carry a value.
type limit struct {
	methods  []string // or "*"
	segments []string // patterns, of which "**" stands for any number of segments
}

// parseLimit reads "METHOD[,METHOD...] [/PATH]".
func parseLimit(text string) (limit, error) {
	bad := fmt.Errorf(`allow has %.200q; write a method and a path, as in "GET /repos/**" or "POST /**/git-upload-pack"`, text)
	fields := strings.Fields(text)
	if len(fields) == 1 {
		fields = append(fields, "/**")
	}
	if len(fields) != 2 || !strings.HasPrefix(fields[1], "/") || strings.ContainsAny(fields[1], "?#") {
		return limit{}, bad
	}
	l := limit{methods: strings.Split(strings.ToUpper(fields[0]), ","), segments: strings.Split(fields[1], "/")}
	for _, method := range l.methods {
		if method != "*" && (method == "" || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "") {
			return limit{}, bad
		}
	}
	for _, segment := range l.segments {
		if _, err := path.Match(segment, ""); err != nil || (segment != "**" && strings.Contains(segment, "**")) {
			return limit{}, bad
		}
	}
	return l, nil
}

// allows reports whether a request may carry the entry's value.
func (e Entry) allows(r *http.Request) bool {
	if len(e.limits) == 0 {
		return true
	}
	segments := strings.Split(r.URL.Path, "/")
	if isAmbiguous(r, segments) {
		return false
	}
	return slices.ContainsFunc(e.limits, func(l limit) bool {
		return (slices.Contains(l.methods, "*") || slices.Contains(l.methods, r.Method)) && matches(l.segments, segments)
	})
}

// isAmbiguous reports whether a server could take a request for one with another method or path.
func isAmbiguous(r *http.Request, segments []string) bool {
	for _, name := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url"} {
		if len(r.Header[name]) > 0 {
			return true
		}
	}
	// The path has been decoded once, so a % in it is one that a second decoding would act on.
	return slices.Contains(segments, "..") || slices.Contains(segments, ".") ||
		strings.ContainsAny(r.URL.Path, "\\;%?#\x00") || r.URL.Query().Has("_method")
}

// matches goes back only to the latest **, so it takes no more than quadratic time.
func matches(pattern, segments []string) bool {
	p, star, resume := 0, -1, 0
	for at := 0; at < len(segments); {
		switch {
		case p < len(pattern) && pattern[p] == "**":
			star, resume = p, at
			p++
		case p < len(pattern) && matchesSegment(pattern[p], segments[at]):
			p++
			at++
		case star >= 0:
			resume++
			p, at = star+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(rest string) bool { return rest != "**" })
}

func matchesSegment(pattern, segment string) bool {
	ok, _ := path.Match(pattern, segment) // parseLimit has checked the pattern
	return ok
}
