// Package doctest holds only tests, which keep the manual true to the code: its Go compiles,
// its links resolve, and every public package has a comment and an example.
package doctest
