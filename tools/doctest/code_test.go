package doctest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestGoBlocksCompileOrAreExcerpts(t *testing.T) {
	t.Parallel()
	var sources []string
	for _, source := range files(t, ".go") {
		sources = append(sources, unindented(source))
	}
	var whole, excerpts int
	for name, p := range pages(t) {
		for _, block := range p.goBlocks {
			if !strings.HasPrefix(block, "package ") {
				excerpts++
				if !isExcerpt(block, sources) {
					t.Errorf("%s: no .go file has these lines:\n%s", name, block)
				}
				continue
			}
			whole++
			if err := goTool(t, block, "vet"); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
	if whole == 0 || excerpts == 0 {
		t.Errorf("found %d whole files and %d excerpts, and the manual has both", whole, excerpts)
	}
}

func TestWrongCodeIsCaught(t *testing.T) {
	t.Parallel()
	sources := []string{unindented("func f() {\n\ta := 1\n\tb := 2\n\tc := 3\n}\n")}
	for block, want := range map[string]bool{
		"a := 1\n  b := 2\n": true,
		"a := 1\nc := 3\n":   false,
		"a := 2\n":           false,
		":= 1\n":             false,
	} {
		if got := isExcerpt(block, sources); got != want {
			t.Errorf("isExcerpt(%q) = %t", block, got)
		}
	}
	err := goTool(t, "package main\n\nfunc main() { missing() }\n", "vet")
	if err == nil || !strings.Contains(err.Error(), "undefined: missing") {
		t.Errorf("a file that does not compile gave %v", err)
	}
}

func isExcerpt(block string, sources []string) bool {
	lines := unindented(block)
	return slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, lines) })
}

// unindented has a newline on both sides of each line, so that only whole lines match.
func unindented(code string) string {
	var lines strings.Builder
	for line := range strings.Lines(code) {
		lines.WriteString("\n" + strings.TrimSpace(line))
	}
	return lines.String() + "\n"
}

// goTool runs a go command on one file. The file has this module's dependencies
// but lies outside it, so like a user's it cannot import an internal package.
func goTool(t *testing.T, source string, args ...string) error {
	t.Helper()
	file := filepath.Join(t.TempDir(), "main.go")
	check(t, os.WriteFile(file, []byte(source), 0o600))
	cmd := exec.CommandContext(t.Context(), "go", append(args, file)...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go %s: %w\n%s", args[0], err, out)
	}
	return nil
}
