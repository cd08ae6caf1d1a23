package doctest

import (
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestRelativeLinksResolve(t *testing.T) {
	t.Parallel()
	all := pages(t)
	for name, p := range all {
		for _, link := range p.links {
			if err := follow(all, name, link); err != nil {
				t.Errorf("%s links to %s: %v", name, link, err)
			}
		}
	}
}

func TestWrongLinksAreCaught(t *testing.T) {
	t.Parallel()
	const name = "docs/guards.md"
	p := parse("# The `mark`, again\n\n| a |\n|---|\n| [a](#the-mark-again) [b](../LICENSE) [c](#none) [d](none.md) ![e](none.png) |\n")
	broken := slices.DeleteFunc(slices.Clone(p.links), func(link string) bool { return follow(map[string]page{name: p}, name, link) == nil })
	if want := []string{"#none", "none.md", "none.png"}; !slices.Equal(broken, want) {
		t.Errorf("broken links: %q, want %q", broken, want)
	}
}

func TestTheReadmeLinksToEveryPage(t *testing.T) {
	t.Parallel()
	all := pages(t)
	for name := range all {
		if path.Dir(name) == "docs" && !slices.Contains(all["README.md"].links, name) {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}

func TestEveryAlarmHasAdvice(t *testing.T) {
	t.Parallel()
	alarms := regexp.MustCompile(`(\w+):\s+Type: AWS::CloudWatch::Alarm`).FindAllStringSubmatch(files(t, ".yaml")["template.yaml"], -1)
	if len(alarms) == 0 {
		t.Fatal("found no alarm in template.yaml")
	}
	headings := pages(t)["docs/operating.md"].headings
	for _, alarm := range alarms {
		if !slices.Contains(headings, alarm[1]) {
			t.Errorf("docs/operating.md has no section on %s", alarm[1])
		}
	}
}

// follow passes a link to another site unchecked.
func follow(all map[string]page, from, link string) error {
	u, err := url.Parse(link)
	if err != nil || u.IsAbs() {
		return err
	}
	target := from
	if u.Path != "" {
		target = path.Join(path.Dir(from), u.Path)
	}
	if _, err := fs.Stat(repository, target); err != nil {
		return err
	}
	if u.Fragment != "" && !slices.ContainsFunc(all[target].headings, func(heading string) bool { return anchor(heading) == u.Fragment }) {
		return fmt.Errorf("%s has no such heading", target)
	}
	return nil
}

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

// anchor is the fragment that GitHub gives a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(heading, "")), " ", "-")
}
