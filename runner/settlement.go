package runner

import (
	"cmp"
	"time"

	"github.com/stintjobs/stint/internal/store"
)

// entry returns the outcome's entry in the job's history.
func (t *task) entry() store.Entry {
	o := &t.outcome
	e := store.Entry{
		Ending: o.ending, At: t.redisAt + store.Time(cmp.Or(t.started, t.at).Sub(t.at).Milliseconds()), DurationMS: o.took.Milliseconds(),
		Invocation: t.visit.inv.id, Error: o.err, Stack: o.stack, Result: o.result,
	}
	if o.spends {
		e.Spent = t.Note().Spent() + 1
	}
	return e
}

// settlements turns tasks, sorted by sequence number, into as few entries as their outcomes allow.
func settlements(tasks []*task) []store.Settlement {
	var entries []store.Settlement
	var first *task
	for _, t := range tasks {
		if last := len(entries) - 1; last >= 0 && t.Seq == first.Seq+int64(entries[last].Count) && t.settlesWith(first) {
			entries[last].Count++
			continue
		}
		first = t
		o := &t.outcome
		entry := store.Settlement{
			Span: store.Span{Seq: t.Seq, Count: 1}, Verdict: o.verdict,
			DelayMS: store.Millis(o.delay.Truncate(time.Microsecond)), Hold: o.hold, Cut: o.cut,
		}
		if o.ending != "" {
			entry.Note = t.Note().With(t.entry()).Pack()
		}
		if o.verdict == store.Stepped {
			entry.Step = t.step.Load()
		} else if !o.spends {
			entry.Reading = t.readTo()
		}
		entries = append(entries, entry)
	}
	return entries
}

// settlesWith reports whether two tasks can share one entry, and so one note. Jobs that ran
// within the same few milliseconds are recorded with the first one's times.
func (t *task) settlesWith(first *task) bool {
	const sameTime = 5 * time.Millisecond
	a, b := t.outcome, first.outcome
	if (a.took-b.took).Abs() >= sameTime || t.started.Sub(first.started).Abs() >= sameTime {
		return false
	}
	a.took, b.took = 0, 0
	return a == b && a.verdict != store.Stepped && t.Family == nil && first.Family == nil &&
		(a.ending == "" || !t.Noted && !first.Noted)
}

// load is what settling a task adds to a script: jobs to write, entries to work through, and bytes to send.
func (t *task) load(after *task) (jobs, entries, bytes int) {
	jobs, bytes = 1, len(t.outcome.result)
	if after == nil || t.Group != after.Group || !t.settlesWith(after) {
		// About right, since tasks finish nearly in the order in which they are settled.
		entries, bytes = 1, bytes+t.NoteSize()+len(t.outcome.err)+len(t.outcome.stack)
	}
	if step := t.step.Load(); step != nil {
		bytes += len(step.Cursor)
		for _, batch := range step.Children {
			jobs, entries, bytes = jobs+len(batch.IDs)/2, entries+1, bytes+len(batch.IDs)*batch.Size
		}
	}
	return jobs, entries, bytes
}

// takeFinished returns as many finished tasks as one script should settle.
func (v *visit) takeFinished() []*task {
	var n, jobs, entries, bytes int
	for last := (*task)(nil); n < len(v.finished); n++ {
		t := v.finished[n]
		moreJobs, moreEntries, moreBytes := t.load(last)
		jobs, entries, bytes, last = jobs+moreJobs, entries+moreEntries, bytes+moreBytes, t
		if n > 0 && (jobs > batchJobs || entries > batchEntries || bytes > batchBytes) {
			break
		}
		switch t.outcome.closes {
		case closesLane:
			v.closed[t.Lane] = true
		case closesKind:
			for _, lane := range store.Lanes(t.Kind) {
				v.closed[lane] = true
			}
		}
	}
	taken := v.finished[:n:n]
	v.finished = append(make([]*task, 0, len(v.finished)), v.finished[n:]...)
	v.holding, v.urgent = v.holding-n, len(v.finished) > 0
	return taken
}
