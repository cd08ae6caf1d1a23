package queue

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stintjobs/stint/runner/job"
)

// Stats is a queue at one moment. All times are on Redis's clock, which Now reads.
type Stats struct {
	Queue  string    `json:"queue"`
	Now    time.Time `json:"now"`
	Counts Counts    `json:"counts"`
	Paused bool      `json:"paused"`
	// PausedTenants lists the tenants that are paused on their own.
	PausedTenants []string `json:"paused_tenants,omitempty"`
	// OldestWaiting is when the job that has waited longest became ready, among the jobs that are
	// next in line for their kind and priority.
	OldestWaiting time.Time `json:"oldest_waiting,omitzero"`
	// NextDue is no later than the first delayed job's time.
	NextDue time.Time `json:"next_due,omitzero"`
	// LastInvocation is when one last began, idle or not. Invocations counts those at work now.
	LastInvocation time.Time `json:"last_invocation,omitzero"`
	Invocations    int       `json:"invocations"`
	// LastTick is when an invocation last began that no wake had started.
	LastTick time.Time `json:"last_tick,omitzero"`
	// Totals counts from the queue's first job on.
	Totals    Tally           `json:"totals"`
	Kinds     []KindStats     `json:"kinds"`
	Limits    []StoredLimit   `json:"limits"`
	Schedules []ScheduleStats `json:"schedules"`
}

// Counts is the jobs that are in each state now.
type Counts struct {
	Waiting         int `json:"waiting"`
	Delayed         int `json:"delayed"`
	Active          int `json:"active"`
	WaitingChildren int `json:"waiting_children"`
	Completed       int `json:"completed"`
	Failed          int `json:"failed"`
	Cancelled       int `json:"cancelled"`
}

// Of returns the count for one state.
func (c Counts) Of(state job.State) int {
	return map[job.State]int{
		job.Waiting: c.Waiting, job.Delayed: c.Delayed, job.Active: c.Active, job.WaitingChildren: c.WaitingChildren,
		job.Completed: c.Completed, job.Failed: c.Failed, job.Cancelled: c.Cancelled,
	}[state]
}

// Tally counts what has happened to jobs over some time.
type Tally struct {
	Completed int `json:"completed"`
	Retried   int `json:"retried"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
	// Recovered jobs were taken back from an invocation that died.
	Recovered int `json:"recovered"`
	// Lost jobs had their record deleted from Redis by something other than stint.
	Lost int `json:"lost"`
	// Dropped jobs had failed, and then passed out of retention.
	Dropped int `json:"dropped"`
}

// KindStats is one kind's part of a queue.
type KindStats struct {
	Kind   string `json:"kind"`
	Counts Counts `json:"counts"`
	Paused bool   `json:"paused"`
	// HeldUntil is set while a handler's [job.HoldKind] is in force.
	HeldUntil time.Time `json:"held_until,omitzero"`
	// ExpectedMS is the run time that invocations allow for, once they have measured one.
	ExpectedMS int64 `json:"expected_ms,omitempty"`
	// LastHandled is when a runner that has a handler for the kind last began an invocation.
	LastHandled time.Time `json:"last_handled,omitzero"`
}

// StoredLimit is a limit that [Queue.SetLimit] stored.
type StoredLimit struct {
	Scope       Scope `json:"scope"`
	Concurrency int   `json:"concurrency,omitempty"`
	Rate        int   `json:"rate,omitempty"`
	PerMS       int64 `json:"per_ms,omitempty"`
}

// ScheduleStats is a schedule that some runner has declared.
type ScheduleStats struct {
	Name string `json:"name"`
	// When is its expression and zone, or its interval.
	When      string    `json:"when"`
	Kind      string    `json:"kind"`
	Next      time.Time `json:"next"`
	LastFired time.Time `json:"last_fired,omitzero"`
	LastJob   string    `json:"last_job,omitempty"`
	// LastSeen is when a runner that declares it last looked at it.
	LastSeen time.Time `json:"last_seen"`
}

// Stats returns the queue's counts and settings. Its cost does not grow with the number of jobs.
func (q *Queue) Stats(ctx context.Context) (Stats, error) {
	s, err := q.store().Stats(ctx)
	if err != nil {
		return Stats{}, err
	}
	stats := Stats{
		Queue: q.Name(), Now: s.Now.Time(), Counts: Counts(s.Counts), Paused: s.Paused, PausedTenants: s.PausedTenants, Totals: Tally(s.Totals),
		OldestWaiting: s.Oldest.Time(), NextDue: s.NextDue.Time(), LastInvocation: s.Seen.Time(), LastTick: s.Ticked.Time(), Invocations: s.Fleet,
		Kinds: []KindStats{}, Limits: []StoredLimit{}, Schedules: []ScheduleStats{},
	}
	for _, k := range s.Kinds {
		kind := KindStats{Kind: k.Name, Counts: Counts(k.Counts), Paused: k.Paused, ExpectedMS: k.ExpectMS, LastHandled: k.Handled.Time()}
		if k.HeldUntil > s.Now {
			kind.HeldUntil = k.HeldUntil.Time()
		}
		stats.Kinds = append(stats.Kinds, kind)
	}
	for _, l := range s.Limits {
		stats.Limits = append(stats.Limits, StoredLimit{Scope(l.Scope), l.Concurrency, l.Rate, l.PerMS})
	}
	for _, c := range s.Schedules {
		stats.Schedules = append(stats.Schedules, ScheduleStats{
			Name: c.Name, When: c.Spec, Kind: c.Kind, Next: c.Next.Time(), LastFired: c.Last.Time(), LastJob: c.LastJob, LastSeen: c.Checked.Time(),
		})
	}
	slices.SortFunc(stats.Kinds, func(a, b KindStats) int { return cmp.Compare(a.Kind, b.Kind) })
	slices.SortFunc(stats.Limits, func(a, b StoredLimit) int { return cmp.Compare(a.Scope, b.Scope) })
	slices.SortFunc(stats.Schedules, func(a, b ScheduleStats) int { return cmp.Compare(a.Name, b.Name) })
	return stats, nil
}
