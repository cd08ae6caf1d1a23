// Package httpapi serves a runner's queues over HTTP: the API under /v1, Prometheus metrics
// at /metrics, a health check at /health, and the dashboard at every other path.
//
// openapi.yaml, which is also served at /v1/openapi.yaml, describes every route.
package httpapi

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"path"
	"strings"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/operators/dashboard"
	"github.com/stintjobs/stint/operators/rules"
	"github.com/stintjobs/stint/runner"
)

// Config says what to serve, and to whom. Runner and Token are required.
type Config struct {
	// Runner decides which queues and kinds exist, and /v1/run runs it.
	Runner *runner.Runner
	// Ledger backs the routes under /v1/effects, which answer 404 without one.
	Ledger *idempotency.Ledger
	// Token is the bearer token of every route but /health, and signs in to the dashboard.
	Token string
	// CronSecret is a second bearer token that opens /v1/run alone, such as Vercel's CRON_SECRET.
	CronSecret string
	// Shutdown is a context that ends when the process must stop, as on SIGTERM. Invocations then
	// settle their work and return, and ?wait= answers early, so http.Server.Shutdown need not wait long.
	Shutdown context.Context //nolint:containedctx // it is the server's life, not a call's
	// Logger gets a line for each request that fails on the server's side. The default is [slog.Default].
	Logger *slog.Logger
}

type api struct {
	Config
	queues    rules.Queues
	routes    *http.ServeMux
	dashboard http.Handler
}

// New returns the handler. It does not contact Redis or Postgres.
func New(config Config) (http.Handler, error) {
	// A header cannot carry the newline that a secret often ends with.
	config.Token, config.CronSecret = strings.TrimSpace(config.Token), strings.TrimSpace(config.CronSecret)
	switch {
	case config.Token == "":
		return nil, errors.New("the HTTP API does not start without a token: set STINT_TOKEN")
	case config.Runner == nil:
		return nil, errors.New("the HTTP API needs a runner")
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	if config.Shutdown == nil {
		config.Shutdown = context.Background()
	}
	pages, err := dashboard.New(dashboard.Config{Queues: config.Runner.Queues(), Ledger: config.Ledger, Token: config.Token})
	if err != nil {
		return nil, err
	}
	a := &api{Config: config, queues: rules.Among(config.Runner.Queues()), dashboard: pages}
	a.routes = a.newMux()
	return a, nil
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	at := r.URL.EscapedPath()
	if at != healthPath && at != metricsPath && !strings.HasPrefix(at+"/", "/v1/") {
		a.dashboard.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case at != healthPath && !rules.Bears(r, a.Token) && (at != runPath || !rules.Bears(r, a.CronSecret)):
		w.Header().Set("WWW-Authenticate", `Bearer realm="stint"`)
		a.refuse(w, r, &problem{Status: http.StatusUnauthorized, Detail: "send the token in the header Authorization: Bearer"})
	case path.Clean(at) != at:
		// ServeMux would redirect, and so turn a request about the job ".." into one about its queue.
		a.refuse(w, r, errNoRoute)
	default:
		a.routes.ServeHTTP(w, r)
	}
}
