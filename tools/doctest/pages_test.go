package doctest

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/stintjobs/stint/dev/local"
)

const root = "../.."

var repository = os.DirFS(root)

func TestMain(m *testing.M) { local.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// files reads every file with an extension, by its path from the root.
func files(t *testing.T, extension string) map[string]string {
	t.Helper()
	found := map[string]string{}
	check(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch base := path.Base(name); {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (strings.HasPrefix(base, ".") || base == "node_modules"):
			return fs.SkipDir
		case path.Ext(name) == extension:
			content, err := fs.ReadFile(repository, name)
			found[name] = string(content)
			return err
		}
		return nil
	}))
	if len(found) == 0 {
		t.Fatalf("there are no %s files", extension)
	}
	return found
}

// page is what the tests need of a Markdown file.
type page struct{ goBlocks, links, headings []string }

func pages(t *testing.T) map[string]page {
	t.Helper()
	all := map[string]page{}
	for name, markdown := range files(t, ".md") {
		all[name] = parse(markdown)
	}
	return all
}

func parse(markdown string) (p page) {
	source := []byte(markdown)
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			if string(node.Language(source)) == "go" {
				p.goBlocks = append(p.goBlocks, string(node.Lines().Value(source)))
			}
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			p.headings = append(p.headings, string(node.Lines().Value(source)))
		}
		return ast.WalkContinue, nil
	})
	return p
}
