package store

import (
	"cmp"
	"context"
	"strings"
	"time"
)

var configureScript = newScript("configure")

// Scope is the name of the row that holds a limit or a pause: "Queue", "Kind:NAME", "Tenant:KEY",
// or "Tenants" for each tenant's default limit.
type Scope string

// ScopeOf converts a scope as users write it, which is the same in lower case.
func ScopeOf(public string) Scope { return Scope(strings.ToUpper(public[:1]) + public[1:]) }

// Public converts it back.
func (s Scope) Public() string { return strings.ToLower(string(s[:1])) + string(s[1:]) }

// Limit bounds one scope's jobs.
type Limit struct {
	Concurrency int   `msgpack:"concurrency,omitempty"`
	Rate        int   `msgpack:"rate,omitempty"`
	PerMS       int64 `msgpack:"per,omitempty"`
}

// NewLimit returns a limit whose window is a second unless per says otherwise.
func NewLimit(concurrency, rate int, per time.Duration) Limit {
	if rate == 0 {
		return Limit{Concurrency: concurrency}
	}
	return Limit{Concurrency: concurrency, Rate: rate, PerMS: Millis(cmp.Or(per, time.Second))}
}

type setting struct {
	envelope `msgpack:",inline"`
	Scope    Scope  `msgpack:"scope"`
	Setting  string `msgpack:"setting"`
	Paused   bool   `msgpack:"paused,omitempty"`
	Limit    *Limit `msgpack:"limit,omitempty"`
}

// SetPaused pauses or resumes a scope.
func (q *Queue) SetPaused(ctx context.Context, scope Scope, paused bool) error {
	return q.configure(ctx, &setting{Scope: scope, Setting: "paused", Paused: paused})
}

// SetLimit stores a scope's limit, or clears it if limit is nil.
func (q *Queue) SetLimit(ctx context.Context, scope Scope, limit *Limit) error {
	return q.configure(ctx, &setting{Scope: scope, Setting: "limit", Limit: limit})
}

func (q *Queue) configure(ctx context.Context, s *setting) error {
	s.Rows = []string{string(s.Scope), "Rate:" + string(s.Scope)}
	_, err := transition[acted](ctx, q, configureScript, s)
	return err
}
