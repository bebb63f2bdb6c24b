package egress

import (
	_ "embed"
	"fmt"
	"strings"
)

// Env returns the variables that send programs in a sandbox to the proxy on its loopback.
func Env(proxyPort int) []string {
	address := fmt.Sprint("http://127.0.0.1:", proxyPort)
	const direct = "localhost,127.0.0.1,::1" // The sandbox's own servers.
	var env []string
	for _, name := range []string{
		"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy",
		// Not socks5h://, though the port speaks it: Python's httpx then fails unless a SOCKS module is installed.
		"ALL_PROXY", "all_proxy",
		// These outrank a proxy in a project's own settings, which the sandbox could not reach.
		"npm_config_proxy", "npm_config_https_proxy", "CARGO_HTTP_PROXY",
		// Yarn 2 and later read no others.
		"YARN_HTTP_PROXY", "YARN_HTTPS_PROXY",
	} {
		env = append(env, name+"="+address)
	}
	return append(env,
		"NO_PROXY="+direct, "no_proxy="+direct, "npm_config_noproxy="+direct,
		"NODE_USE_ENV_PROXY=1",
		"JAVA_TOOL_OPTIONS="+javaOptions(proxyPort),
	)
}

func javaOptions(proxyPort int) string {
	return strings.Join([]string{
		"-Dhttp.proxyHost=127.0.0.1", fmt.Sprint("-Dhttp.proxyPort=", proxyPort),
		"-Dhttps.proxyHost=127.0.0.1", fmt.Sprint("-Dhttps.proxyPort=", proxyPort),
		// From 3.9, Maven ignores the four above without this.
		"-Daether.connector.http.useSystemProperties=true",
	}, " ")
}

// NodePreload is a script that makes the built-in fetch use the proxy in versions of Node that ignore
// NODE_USE_ENV_PROXY. Put it in the sandbox as a file that ends in .cjs, and add NodeEnv to the environment.
//
// It is a file because the alternative, --import with a data: URL, stops older versions of Node from starting at all.
//
//go:embed preload.cjs
var NodePreload string

// NodeEnv returns the variable that has Node load NodePreload from a path in the sandbox. Node does not start if
// the file is missing.
func NodeEnv(path string) string {
	return `NODE_OPTIONS=--require "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(path) + `"`
}
