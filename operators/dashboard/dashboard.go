// Package dashboard serves the web pages on which an operator sees and fixes queues and effects.
//
// It keeps no state between requests, so any instance can answer any of them. All pages sit side by
// side and link to each other by relative URLs, so it can be mounted under a prefix. Names travel
// in the query, where no router or gateway rewrites their slashes and dots.
//
// It serves stint's own programs and is no stable API.
package dashboard

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/operators/rules"
	"github.com/stintjobs/stint/runner/queue"
)

// Config says what the dashboard shows, and to whom.
type Config struct {
	// Queues has at least one. The first is shown first.
	Queues []*queue.Queue
	// Ledger may be nil, and then no effects are shown.
	Ledger *idempotency.Ledger
	// Token signs in. Changing it signs everyone out.
	Token string
}

type dashboard struct {
	Config
	find rules.Queues
}

// New returns the dashboard. It contacts no server and parses no template.
func New(config Config) (http.Handler, error) {
	switch {
	case config.Token == "":
		return nil, errors.New("the dashboard needs a token")
	case len(config.Queues) == 0 || slices.Contains(config.Queues, nil):
		return nil, errors.New("the dashboard needs at least one queue, and none may be nil")
	}
	return withHeaders(http.NewCrossOriginProtection().Handler((&dashboard{config, rules.Among(config.Queues)}).routes())), nil
}

// SignInURL returns a link to the dashboard at base, such as "http://127.0.0.1:8080", that signs in.
// The token is in the fragment, which browsers send to no server, and the page takes it out of the
// address bar. The link is as secret as the token.
func SignInURL(base, token string) string {
	return strings.TrimSuffix(base, "/") + "/#" + url.Values{"token": {token}}.Encode()
}

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

const maxFormBytes = 16 << 10

func withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		http.MaxBytesHandler(next, maxFormBytes).ServeHTTP(w, r)
	})
}
