//go:build !all

package testenv

// All is true under the build tag `all`, which enables every server version and the slow tests.
const All = false
