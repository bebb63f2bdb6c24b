package hosts

const presetPort = 443

// presets holds the hosts that each tool downloads from. General-purpose storage hosts are left out on purpose:
// allowing one would let a sandbox upload to anybody's bucket.
var presets = [...]struct {
	name  string
	hosts []string
}{
	{"go", []string{
		"proxy.golang.org", "sum.golang.org", "vuln.go.dev",
		"golang.org", "go.dev", "dl.google.com", // each redirects the download of a toolchain to the next
	}},
	{"npm", []string{
		"registry.npmjs.org", "registry.yarnpkg.com",
		"yarnpkg.com", "classic.yarnpkg.com", "repo.yarnpkg.com", // Yarn itself, as Corepack and `yarn set version` fetch it
	}},
	{"pypi", []string{"pypi.org", "files.pythonhosted.org"}},
	{"cargo", []string{"crates.io", "index.crates.io", "static.crates.io"}},
	{"github", []string{"github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"}},
}
