package dashboard

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// PageNames returns the link of every page, so that a new one is tested too.
func PageNames() (links []string) {
	for name := range pages {
		links = append(links, strings.TrimPrefix(pageURL(name, nil), "./"))
	}
	return links
}

func ActionNames() []string { return slices.Collect(maps.Keys(actions)) }

func Session(token string, ends time.Time) string {
	return (&dashboard{Config: Config{Token: token}}).session(ends.Unix())
}
