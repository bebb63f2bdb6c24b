package workspace

import (
	"slices"
	"strings"
)

// Variables names what Resolve reads from the environment, for a client that passes its servers only what is named.
func Variables() []string {
	names := strings.Fields(gitVariables + `
		XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME XDG_STATE_HOME
		GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_COUNT
		GOENV GOPATH GOMODCACHE GOPROXY npm_config_cache NPM_CONFIG_CACHE UV_CACHE_DIR`)
	names = append(names, goSettings...)
	for _, variables := range settingsVariables {
		names = append(names, variables...)
	}
	for _, t := range presets().Toolchain {
		names = append(append(names, t.Var), t.Pass...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}
