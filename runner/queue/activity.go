package queue

import (
	"context"
	"slices"
	"time"
)

// Activity is a queue's recent past, newest first.
type Activity struct {
	Now time.Time `json:"now"`
	// Invocations holds those at work and the last 200 that claimed a job.
	Invocations []Invocation `json:"invocations"`
	// Minutes holds the last 1,440 minutes in which something happened.
	Minutes []Minute `json:"minutes"`
}

// Invocation is one invocation's work on one queue.
type Invocation struct {
	ID        string    `json:"id"`
	StartedAt time.Time `json:"started_at"`
	BudgetMS  int64     `json:"budget_ms"`
	// UsedMS runs to its last word to Redis.
	UsedMS int64 `json:"used_ms"`
	// Stopped is as in its report, or "died" if its lock ran out. It is empty while the invocation works.
	Stopped  string `json:"stopped,omitempty"`
	Claimed  int    `json:"claimed"`
	Returned int    `json:"returned"`
	CutOff   int    `json:"cut_off"`
	Tally
	// Interrupted has the ids of the first 50 jobs that it held when it died.
	Interrupted []string `json:"interrupted,omitempty"`
}

// Minute is what happened to jobs in one minute.
type Minute struct {
	Start time.Time `json:"start"`
	Tally
}

// Activity returns recent invocations and the counts per minute.
func (q *Queue) Activity(ctx context.Context) (Activity, error) {
	a, err := q.store().Activity(ctx)
	if err != nil {
		return Activity{}, err
	}
	activity := Activity{Now: a.Now.Time(), Invocations: []Invocation{}, Minutes: []Minute{}}
	for _, i := range a.Invocations {
		activity.Invocations = append(activity.Invocations, Invocation{
			ID: i.ID, StartedAt: i.Started.Time(), BudgetMS: i.BudgetMS, UsedMS: int64(i.Seen - i.Started), Stopped: i.Stopped,
			Claimed: i.Claimed, Returned: i.Returned, CutOff: i.CutOff, Tally: Tally(i.Tally), Interrupted: i.Interrupted,
		})
	}
	slices.SortStableFunc(activity.Invocations, func(a, b Invocation) int { return b.StartedAt.Compare(a.StartedAt) })
	for _, m := range a.Minutes {
		activity.Minutes = append(activity.Minutes, Minute{Start: m.Start.Time(), Tally: Tally(m.Tally)})
	}
	return activity, nil
}
