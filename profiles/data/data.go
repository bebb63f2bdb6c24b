// Package data holds the toolchain presets and system call lists. Their formats are not public API.
//
// A new toolchain is an entry in toolchains.toml, and needs no code.
package data

import _ "embed" // for the lists below

// Toolchains is the TOML list of toolchain presets.
//
//go:embed toolchains.toml
var Toolchains []byte

// Syscalls is the TOML source of the seccomp filters.
//
//go:embed syscalls.toml
var Syscalls []byte
