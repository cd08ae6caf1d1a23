package doctest

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// A user's module inherits the library's requirements, so one that only a test needs belongs in tools/go.mod.
func TestTheLibraryRequiresOnlyWhatItLinks(t *testing.T) {
	t.Parallel()
	list := func(args ...string) []string {
		cmd := exec.CommandContext(t.Context(), "go", append([]string{"-C", root}, args...)...)
		var stderr strings.Builder
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
		}
		return strings.Fields(string(out))
	}
	linked := list("list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./...")
	var mod struct {
		Require []struct {
			Path     string
			Indirect bool
		}
	}
	check(t, json.Unmarshal([]byte(strings.Join(list("mod", "edit", "-json"), "")), &mod))
	if len(mod.Require) == 0 {
		t.Fatal("found no requirement in go.mod")
	}
	for _, required := range mod.Require {
		if !required.Indirect && !slices.Contains(linked, required.Path) {
			t.Errorf("go.mod requires %s, which no package links outside its tests", required.Path)
		}
	}
}
