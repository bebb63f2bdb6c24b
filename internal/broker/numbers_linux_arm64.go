package broker

import "golang.org/x/sys/unix"

// abis lists those that the filter knows. It refuses every call of any other.
func abis() []*abi { return []*abi{nativeABI(unix.AUDIT_ARCH_AARCH64)} }
