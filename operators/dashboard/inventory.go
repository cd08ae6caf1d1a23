package dashboard

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// PageNames returns the link of every page, so that tools/dashboardtest tests a new one too.
func PageNames() (links []string) {
	for name := range pages {
		links = append(links, strings.TrimPrefix(pageURL(name, nil), "./"))
	}
	return links
}

// ActionNames returns the name of every action, for the same reason.
func ActionNames() []string { return slices.Collect(maps.Keys(actions)) }

// Session returns the cookie of someone who signed in with the token. Tests use it to make an expired one.
func Session(token string, ends time.Time) string {
	return (&dashboard{Config: Config{Token: token}}).session(ends.Unix())
}
