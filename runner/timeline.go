package runner

import (
	"context"
	"errors"
	"time"

	"github.com/stintjobs/stint/internal/store"
)

// ErrNoBudget means that Run cannot know when it must be done.
var ErrNoBudget = errors.New("the invocation has no time limit: give Run a context with a deadline, or set a budget (STINT_BUDGET)")

// timeline is the moments at which an invocation winds down.
//
//	|------ claim, run, settle ------|------------|------------|------------|
//	start                       handlersEnd    abandon        end        deadline
//
// Locks end, and Run returns, by end. The platform kills at deadline.
type timeline struct {
	start, handlersEnd, abandon, end, deadline time.Time
}

func newTimeline(ctx context.Context, budget time.Duration) (timeline, error) {
	start := time.Now()
	deadline, limited := ctx.Deadline()
	if budget > 0 && (!limited || start.Add(budget).Before(deadline)) {
		deadline, limited = start.Add(budget), true
	}
	if !limited {
		return timeline{}, ErrNoBudget
	}
	// Lambda's deadline has no monotonic reading, and a step of the wall clock must not move it.
	budget = deadline.Sub(start)
	deadline = start.Add(budget)

	reserve := min(max(budget/20, 300*time.Millisecond), 2*time.Second, budget/3)
	return timeline{
		start:       start,
		handlersEnd: deadline.Add(-reserve),
		abandon:     deadline.Add(-reserve * 2 / 3),
		end:         deadline.Add(-reserve / 3),
		deadline:    deadline,
	}, nil
}

func (t *timeline) budget() time.Duration { return t.deadline.Sub(t.start) }

// freshFor is how long an invocation counts as just begun.
func (t *timeline) freshFor() time.Duration { return min(t.budget()/10, time.Second) }

// startsPromptly is how soon a job must start to have had the whole invocation.
func (t *timeline) startsPromptly() time.Duration {
	return min(max(t.budget()/25, 50*time.Millisecond), t.freshFor()/2)
}

// sooner is earlier for Redis's times.
func sooner(a, b store.Time) store.Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// earlier returns the earlier of two times, where the zero time is none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
