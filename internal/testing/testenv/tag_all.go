//go:build all

package testenv

// All reports whether the build tag `all` asks for every server version and the slow tests.
const All = true
