// Package doctest holds only tests, which keep the manual true to the code: its Go compiles,
// its links resolve, every public package has a comment and an example, and the library's go.mod
// lists only what it links.
package doctest
