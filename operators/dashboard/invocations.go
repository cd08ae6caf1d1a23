package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

const (
	died = "died"
	// interruptedKept is how many ids a dead invocation's record holds at most.
	interruptedKept = 50
)

var errNoInvocation = errors.New("only the last 200 invocations that claimed a job are kept, and none of them has the id")

var stopReasons = map[string]string{
	"working":    "It is still at work.",
	"idle":       "Nothing was left that it could run.",
	"deadline":   "Nothing more fitted in its time.",
	"signal":     "It was told to stop.",
	"fleet_full": "As many invocations as are allowed were at work.",
	"abandoned":  "A handler ignored its context.",
	"error":      "Redis failed, or its lock was lost.",
	died:         "It was killed, crashed or froze, and its lock ran out. The next invocation takes over the jobs that it held.",
}

type invocationRow struct {
	queue.Invocation
	Badge  badge
	Reason string
	// Used is its share of the budget.
	Used float64
}

// Tone colours its bar.
func (r invocationRow) Tone() string { return cmp.Or(r.Badge.Tone, "busy") }

// Held says how many jobs it interrupted.
func (r invocationRow) Held() string { return interruptedCount(r.Invocation) }

func interruptedCount(i queue.Invocation) string {
	if len(i.Interrupted) >= interruptedKept {
		return plural(len(i.Interrupted), "job") + " or more"
	}
	return plural(len(i.Interrupted), "job")
}

type invocationTable struct {
	scope
	Rows []invocationRow
}

func (s scope) invocationTable(all []queue.Invocation) invocationTable {
	table := invocationTable{scope: s}
	for _, i := range all {
		stopped := cmp.Or(i.Stopped, "working")
		table.Rows = append(table.Rows, invocationRow{i, badgeOf(stopped), stopReasons[stopped], share(i.UsedMS, i.BudgetMS)})
	}
	return table
}

// timeline puts invocations on one axis of time, each on a line of its own.
type timeline struct {
	Spans            []timelineSpan
	Height           int
	From, Middle, To string
}

type timelineSpan struct {
	invocationRow
	Y                    int
	Start, Spent, Budget float64
}

// End is where its deadline falls.
func (s timelineSpan) End() float64 { return s.Start + s.Budget }

func newTimeline(rows []invocationRow) timeline {
	const shown, lineHeight = 20, 11
	if rows = rows[:min(len(rows), shown)]; len(rows) == 0 {
		return timeline{}
	}
	from := rows[len(rows)-1].StartedAt
	offset := func(r invocationRow) int64 { return r.StartedAt.Sub(from).Milliseconds() }
	var width int64
	for _, r := range rows {
		width = max(width, offset(r)+max(r.BudgetMS, r.UsedMS))
	}
	clock := func(ms int64) string {
		return from.Add(time.Duration(ms) * time.Millisecond).UTC().Format(time.TimeOnly)
	}
	t := timeline{Height: len(rows) * lineHeight, From: clock(0) + " UTC", Middle: clock(width / 2), To: clock(width)}
	for i, r := range rows {
		t.Spans = append(t.Spans, timelineSpan{r, i * lineHeight, share(offset(r), width), max(share(r.UsedMS, width), 0.003), share(r.BudgetMS, width)})
	}
	return t
}

type invocationsView struct {
	invocationTable
	Timeline timeline
	Filters  []tab
	OnlyDead bool
}

func (invocationsView) Title() string { return "Invocations" }

func invocations(v *visit) (view, error) {
	activity, err := v.queue.Activity(v.ctx)
	if err != nil {
		return nil, err
	}
	v.Now = activity.Now
	onlyDead := v.get("only") == died
	table := v.invocationTable(slices.DeleteFunc(activity.Invocations, func(i queue.Invocation) bool { return onlyDead && i.Stopped != died }))
	filters := []tab{{"All", v.Link("invocations"), !onlyDead}, {"Died", v.Link("invocations", "only", died), onlyDead}}
	return invocationsView{table, newTimeline(table.Rows), filters, onlyDead}, nil
}

type invocationView struct {
	scope
	Row invocationRow
	// Interrupted has the jobs that it held when it died, as they are now, and Gone the ids of those no longer kept.
	Interrupted jobTable
	Gone        []string
	Doubts      effectTable
}

func (i invocationView) Title() string { return "Invocation " + i.Row.ID }

func invocation(v *visit) (view, error) {
	id, inDoubt := v.get("id"), v.lookForDoubts()
	activity, err := v.queue.Activity(v.ctx)
	if err != nil {
		return nil, err
	}
	v.Now = activity.Now
	// Lambda repeats a request id when it retries an event, and of those the one that died matters most.
	rows := v.invocationTable(slices.DeleteFunc(activity.Invocations, func(i queue.Invocation) bool { return i.ID != id })).Rows
	if len(rows) == 0 {
		return nil, fmt.Errorf("%w %.256q", errNoInvocation, id)
	}
	row := rows[max(slices.IndexFunc(rows, func(r invocationRow) bool { return r.Stopped == died }), 0)]
	content := invocationView{scope: v.scope, Row: row, Interrupted: jobTable{scope: v.scope, Mixed: true}}
	content.Interrupted.Jobs, content.Gone, err = v.records(row.Interrupted)
	content.Doubts = inDoubt().table(v.scope, func(e idempotency.Effect) bool { return e.Invocation == id })
	return content, err
}

// records reads jobs a few at a time, since Redis may be far away.
func (v *visit) records(ids []string) (found []job.Record, gone []string, err error) {
	records := make([]job.Record, len(ids))
	var group errgroup.Group
	group.SetLimit(5)
	for i, id := range ids {
		group.Go(func() (err error) {
			if records[i], err = v.queue.Get(v.ctx, id); errors.Is(err, queue.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	err = group.Wait()
	for i, record := range records {
		if record.ID == "" {
			gone = append(gone, ids[i])
		} else {
			found = append(found, record)
		}
	}
	return found, gone, err
}
