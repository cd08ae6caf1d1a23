package doctest

import (
	"go/doc"
	"go/parser"
	"go/token"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	// tools is a module of its own, which nobody imports.
	private = regexp.MustCompile(`^tools/|(^|/)(internal|testdata)/`)
	// Packages in these folders can be imported, but are not meant for users.
	unstable = regexp.MustCompile(`^(dev|operators)/`)
)

func TestPublicPackagesHaveACommentAndAnExample(t *testing.T) {
	t.Parallel()
	public, commented, shown := map[string]bool{}, map[string]bool{}, map[string]bool{}
	warns := map[string]bool{}
	for name, source := range files(t, ".go") {
		if private.MatchString(name) {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ParseComments)
		check(t, err)
		switch dir := path.Dir(name); {
		case unstable.MatchString(name):
			warns[dir] = warns[dir] || strings.Contains(file.Doc.Text(), "serves stint's own programs and is no stable API")
		case strings.HasSuffix(name, "_test.go"):
			shown[dir] = shown[dir] || len(doc.Examples(file)) > 0
		case file.Name.Name != "main":
			public[dir] = true
			commented[dir] = commented[dir] || strings.HasPrefix(file.Doc.Text(), "Package "+file.Name.Name+" ")
		}
	}
	if !public["runner"] {
		t.Fatalf("the public packages came out as %v", public)
	}
	for dir, does := range warns {
		if !does {
			t.Errorf("the package comment of %s does not say that it is no stable API", dir)
		}
	}
	for dir := range public {
		if !commented[dir] {
			t.Errorf("%s has no package comment", dir)
		}
		if !shown[dir] {
			t.Errorf("%s has no Example", dir)
		}
	}
}
