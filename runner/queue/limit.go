package queue

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// Limit bounds jobs across all invocations. A zero field sets no bound.
// A job that waits for a limit spends no attempt.
type Limit struct {
	// Concurrency is how many jobs may be active at once.
	Concurrency int
	// Rate is how many jobs may start in any window of length Per, which defaults to a second.
	Rate int
	Per  time.Duration
}

// Redis's Lua cannot hold every 64-bit number.
const maxLimit = math.MaxInt32

var errTooHigh = errors.New("is over 2147483647; zero sets no bound")

// Validate returns a [*job.FieldError] for a value that makes no sense.
func (l Limit) Validate() error {
	switch {
	case l.Concurrency < 0:
		return &job.FieldError{Field: "concurrency", Err: errors.New("is negative")}
	case l.Rate < 0:
		return &job.FieldError{Field: "rate", Err: errors.New("is negative")}
	case l.Concurrency > maxLimit:
		return &job.FieldError{Field: "concurrency", Err: errTooHigh}
	case l.Rate > maxLimit:
		return &job.FieldError{Field: "rate", Err: errTooHigh}
	case l.Per < 0 || l.Per > job.MaxDelay:
		return &job.FieldError{Field: "per", Err: errors.New("must be from 0 to 10 years")}
	case l.Per > 0 && l.Rate == 0:
		return &job.FieldError{Field: "rate", Err: errors.New("is missing, though per is set")}
	}
	return nil
}

// Scope is the jobs that a limit or a pause applies to.
type Scope string

const (
	// WholeQueue is all jobs together.
	WholeQueue Scope = "queue"
	// EachTenant gives every tenant without a limit of its own this one, counted apart. It cannot be paused.
	EachTenant Scope = "tenants"
)

// OfKind is the jobs of one kind.
func OfKind(name string) Scope { return Scope("kind:" + name) }

// OfTenant is the jobs of one tenant.
func OfTenant(key string) Scope { return Scope("tenant:" + key) }

func (s Scope) validate() error {
	if s == WholeQueue || s == EachTenant {
		return nil
	}
	field, name, _ := strings.Cut(string(s), ":")
	if field != "kind" && field != "tenant" || name == "" {
		return fmt.Errorf("%w: a scope is queue, kind:NAME, tenant:KEY or tenants", ErrBadFilter)
	}
	return job.CheckName(field, name)
}

// SetLimit stores a limit in Redis, where it overrides the one that runners declare for that scope.
// The zero Limit removes it.
func (q *Queue) SetLimit(ctx context.Context, scope Scope, limit Limit) error {
	if err := errors.Join(scope.validate(), limit.Validate()); err != nil {
		return err
	}
	var stored *store.Limit
	if limit != (Limit{}) {
		stored = new(store.NewLimit(limit.Concurrency, limit.Rate, limit.Per))
	}
	return q.thenWake(ctx, q.store().SetLimit(ctx, store.ScopeOf(string(scope)), stored))
}

// Pause stops jobs from being claimed. Those already claimed finish, and new ones can still be enqueued.
func (q *Queue) Pause(ctx context.Context, scope Scope) error { return q.setPaused(ctx, scope, true) }

// Resume undoes [Queue.Pause] for the same scope.
func (q *Queue) Resume(ctx context.Context, scope Scope) error {
	return q.thenWake(ctx, q.setPaused(ctx, scope, false))
}

func (q *Queue) setPaused(ctx context.Context, scope Scope, paused bool) error {
	if scope == EachTenant {
		return fmt.Errorf("%w: pause the queue, a kind or one tenant", ErrBadFilter)
	}
	if err := scope.validate(); err != nil {
		return err
	}
	return q.store().SetPaused(ctx, store.ScopeOf(string(scope)), paused)
}
