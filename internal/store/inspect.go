package store

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/stintjobs/stint/runner/job"
)

var (
	getScript      = newScript("get")
	listScript     = newScript("list")
	statsScript    = newScript("stats")
	activityScript = newScript("activity")
)

// ErrBadFilter means that a listing was asked for in a way that makes no sense.
var ErrBadFilter = errors.New("bad filter")

type page struct {
	Result string  `msgpack:"result"`
	Groups []Group `msgpack:"groups"`
	Cursor *cursor `msgpack:"cursor"`
	More   bool    `msgpack:"more"`
}

type cursor struct {
	Key  string `msgpack:"key"`
	From int64  `msgpack:"from"`
	To   int64  `msgpack:"to"`
}

// Get returns one job.
func (q *Queue) Get(ctx context.Context, id string) (job.Record, error) {
	reply, contents, err := call[page](ctx, q, getScript, map[string]string{"id": id})
	if err != nil {
		return job.Record{}, err
	}
	jobs, err := contents.jobs(reply.Groups)
	if err != nil {
		return job.Record{}, err
	}
	if len(jobs) == 0 {
		return job.Record{}, notFound(id)
	}
	return jobs[0].Record(q.settings.Name), nil
}

// Listing chooses jobs by state and kind, or by parent; see lua/list.lua.
type Listing struct {
	State  job.State
	Kind   string
	Parent string
	Which  string
	Cursor string
	Limit  int
}

// List returns a page of jobs, a cursor after them, and whether more follow.
// Ended jobs come newest first, except by parent.
func (q *Queue) List(ctx context.Context, l Listing) (jobs []Job, next string, more bool, err error) {
	request := struct {
		State     string  `msgpack:"state"`
		Kind      string  `msgpack:"kind"`
		Parent    string  `msgpack:"parent,omitempty"`
		Which     string  `msgpack:"which,omitempty"`
		Cursor    *cursor `msgpack:"cursor,omitempty"`
		Limit     int     `msgpack:"limit"`
		Backwards bool    `msgpack:"backwards,omitempty"`
	}{State: stateCodes[l.State], Kind: l.Kind, Parent: l.Parent, Which: l.Which, Limit: l.Limit, Backwards: l.State.Ended()}
	if l.Cursor != "" {
		packed, err := base64.RawURLEncoding.DecodeString(l.Cursor)
		if err != nil || decode(string(packed), &request.Cursor) != nil || request.Cursor == nil {
			return nil, "", false, fmt.Errorf("%w: the cursor is not one that a page gave", ErrBadFilter)
		}
	}

	reply, contents, err := call[page](ctx, q, listScript, &request)
	if err != nil {
		return nil, "", false, err
	}
	if reply.Result == "missing" {
		return nil, "", false, notFound(l.Parent)
	}
	jobs, err = contents.jobs(reply.Groups)
	if request.Backwards {
		// Redis gives the groups newest first, but each one's jobs in order.
		slices.SortFunc(jobs, func(a, b Job) int { return cmp.Or(cmp.Compare(b.At, a.At), cmp.Compare(b.Seq, a.Seq)) })
	}
	if reply.Cursor != nil {
		next = reply.Cursor.String()
	}
	return jobs, next, reply.More, err
}

func (c *cursor) String() string { return base64.RawURLEncoding.EncodeToString([]byte(pack(c))) }

// CursorAfter returns the cursor that follows a job in a listing by parent.
func CursorAfter(child *Job) string { return (&cursor{To: child.Seq + 1}).String() }

// Records returns jobs as users see them.
func (q *Queue) Records(jobs []Job) []job.Record {
	records := make([]job.Record, len(jobs))
	for i := range jobs {
		records[i] = jobs[i].Record(q.settings.Name)
	}
	return records
}

// Stats is the reply of lua/stats.lua.
type Stats struct {
	Now           Time     `msgpack:"now"`
	Counts        Counts   `msgpack:"counts"`
	Totals        Tally    `msgpack:"totals"`
	Paused        bool     `msgpack:"paused"`
	PausedTenants []string `msgpack:"pausedTenants"`
	Seen          Time     `msgpack:"seen"`
	Ticked        Time     `msgpack:"ticked"`
	Fleet         int      `msgpack:"fleet"`
	Oldest        Time     `msgpack:"oldest"`
	NextDue       Time     `msgpack:"nextDue"`
	Kinds         []struct {
		Name      string `msgpack:"name"`
		Counts    Counts `msgpack:"counts"`
		Paused    bool   `msgpack:"paused"`
		HeldUntil Time   `msgpack:"heldUntil"`
		ExpectMS  int64  `msgpack:"expect"`
		Handled   Time   `msgpack:"handled"`
	} `msgpack:"kinds"`
	Limits []struct {
		Scope string `msgpack:"name"`
		Limit `msgpack:",inline"`
	} `msgpack:"limits"`
	Schedules []struct {
		DueSchedule `msgpack:",inline"`
		Kind        string `msgpack:"kind"`
		Last        Time   `msgpack:"last"`
		LastJob     string `msgpack:"lastJob"`
	} `msgpack:"schedules"`
}

// Counts is jobs by state.
type Counts struct {
	Waiting         int `msgpack:"waiting"`
	Delayed         int `msgpack:"delayed"`
	Active          int `msgpack:"active"`
	WaitingChildren int `msgpack:"waitingChildren"`
	Completed       int `msgpack:"completed"`
	Failed          int `msgpack:"failed"`
	Cancelled       int `msgpack:"cancelled"`
}

// Tally is things that have happened to jobs.
type Tally struct {
	Completed int `msgpack:"completed"`
	Retried   int `msgpack:"retried"`
	Failed    int `msgpack:"failed"`
	Cancelled int `msgpack:"cancelled"`
	Recovered int `msgpack:"recovered"`
	Lost      int `msgpack:"lost"`
	Dropped   int `msgpack:"dropped"`
}

// Stats returns the queue's counts and settings.
func (q *Queue) Stats(ctx context.Context) (Stats, error) {
	reply, _, err := call[Stats](ctx, q, statsScript, struct{}{})
	return reply, err
}

// Activity is the reply of lua/activity.lua.
type Activity struct {
	Now         Time `msgpack:"now"`
	Invocations []struct {
		ID       string `msgpack:"id"`
		Started  Time   `msgpack:"started"`
		Seen     Time   `msgpack:"seen"`
		BudgetMS int64  `msgpack:"budget"`
		Stopped  string `msgpack:"stopped"`
		Claimed  int    `msgpack:"claimed"`
		Returned int    `msgpack:"returned"`
		CutOff   int    `msgpack:"cut_off"`
		Tally    `msgpack:",inline"`
		// Interrupted has the ids of some of the jobs that it held when it died.
		Interrupted []string `msgpack:"interrupted"`
	} `msgpack:"invocations"`
	Minutes []struct {
		Start Time `msgpack:"start"`
		Tally `msgpack:",inline"`
	} `msgpack:"minutes"`
}

// Activity returns recent invocations and the counts per minute.
func (q *Queue) Activity(ctx context.Context) (Activity, error) {
	reply, _, err := call[Activity](ctx, q, activityScript, struct{}{})
	return reply, err
}
