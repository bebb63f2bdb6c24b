package audit

import "strings"

// tokenShape is a kind of token that its issuer marks with a prefix, so that it can be found without a label.
//
// The list is our own because the rule sets of the secret scanners come only with their engines, whose imports would be
// initialised at every start of Bulkhead.
type tokenShape struct {
	prefix    string
	minLength int    // of what follows the prefix
	extra     string // what may follow beside letters and digits
}

// minToken is the length of the shortest token of any shape.
const minToken = 20

var tokenShapes = [...]tokenShape{
	{"ghp_", 30, ""}, // GitHub
	{"gho_", 30, ""},
	{"ghu_", 30, ""},
	{"ghs_", 30, "_-."},
	{"ghr_", 30, ""},
	{"github_pat_", 30, "_"},
	{"glpat-", 20, "_-."}, // GitLab
	{"gldt-", 20, "_-."},
	{"glrt-", 20, "_-."},
	{"glptt-", 20, "_-."},
	{"AKIA", 16, ""}, // AWS
	{"ASIA", 16, ""},
	{"AIza", 30, "_-"}, // Google
	{"ya29.", 30, "_-."},
	{"GOCSPX-", 20, "_-"},
	{"sk-", 32, "_-"},    // OpenAI, Anthropic and others
	{"hf_", 30, ""},      // Hugging Face
	{"gsk_", 40, ""},     // Groq
	{"xai-", 40, ""},     // xAI
	{"pplx-", 40, ""},    // Perplexity
	{"r8_", 30, ""},      // Replicate
	{"sk_live_", 16, ""}, // Stripe
	{"sk_test_", 16, ""},
	{"rk_live_", 16, ""},
	{"rk_test_", 16, ""},
	{"whsec_", 24, ""},
	{"xoxa-", 20, "-"}, // Slack
	{"xoxb-", 20, "-"},
	{"xoxe-", 20, "-"},
	{"xoxp-", 20, "-"},
	{"xoxr-", 20, "-"},
	{"xoxs-", 20, "-"},
	{"xapp-", 20, "-"},
	{"npm_", 36, ""},
	{"pypi-", 50, "_-"},
	{"rubygems_", 40, ""},
	{"dckr_pat_", 20, "_-"}, // Docker Hub
	{"dop_v1_", 40, ""},     // DigitalOcean
	{"doo_v1_", 40, ""},
	{"hvs.", 24, "_-"}, // Vault
	{"hvb.", 24, "_-"},
	{"SG.", 60, "_-."},   // SendGrid
	{"shpat_", 32, ""},   // Shopify
	{"glsa_", 32, "_"},   // Grafana
	{"sntryu_", 40, ""},  // Sentry
	{"lin_api_", 32, ""}, // Linear
	{"pul-", 40, ""},     // Pulumi
	{"dapi", 32, ""},     // Databricks
	{"PMAK-", 40, "-"},   // Postman
	{"tskey-", 24, "-"},  // Tailscale
	{"AGE-SECRET-KEY-1", 50, ""},
}

// tokenLength returns the length of the token with which word starts, or 0.
func tokenLength(word string) int {
	if len(word) < minToken {
		return 0
	}
	isJWT := strings.HasPrefix(word, "eyJ") && strings.Contains(word, ".eyJ")
	if isJWT {
		return len(strings.TrimRight(word, "."))
	}
	for _, shape := range &tokenShapes {
		body, ok := strings.CutPrefix(word, shape.prefix)
		if !ok {
			continue
		}
		end := 0
		for end < len(body) && (isAlphanumeric(body[end]) || strings.IndexByte(shape.extra, body[end]) >= 0) {
			end++
		}
		body = strings.TrimRight(body[:end], ".")
		if len(body) >= shape.minLength && !isPhrase(body) {
			return len(shape.prefix) + len(body)
		}
	}
	return 0
}

// isPhrase reports whether body is short words with dashes between them, as the name of a branch is.
func isPhrase(body string) bool {
	const longestWord = 14
	for part := range strings.SplitSeq(body, "-") {
		if len(part) > longestWord || part != strings.ToLower(part) {
			return false
		}
	}
	return true
}

// webhookSecret returns the part of a chat webhook's address that lets anyone post. The host's name ends at s[i].
func webhookSecret(host, s string, i int) span {
	var route string
	switch host {
	case "hooks.slack.com":
		route = "/services/"
	case "discord.com", "discordapp.com":
		route = "/api/webhooks/"
	}
	if route == "" || !strings.HasPrefix(s[i:], route) {
		return span{}
	}
	return span{i + len(route), until(s, i+len(route), valueStops)}
}
