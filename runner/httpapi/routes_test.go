package httpapi

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// The tests in tools/apitest cannot see the table of routes, so they read it from this file.
func TestTheListOfRoutesIsCurrent(t *testing.T) {
	t.Parallel()
	var lines []string
	for path, methods := range new(api).paths() {
		for method, route := range methods {
			lines = append(lines, strings.Join(append([]string{method, path}, route.params...), " ")+"\n")
		}
	}
	slices.Sort(lines)
	listed, err := os.ReadFile("testdata/routes.txt")
	if served := strings.Join(lines, ""); string(listed) != served {
		t.Errorf("testdata/routes.txt (%v) should be:\n%s", err, served)
	}
}
