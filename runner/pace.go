package runner

import (
	"slices"
	"sync"
	"time"

	"github.com/stintjobs/stint/internal/store"
)

const (
	// Finished work is settled, and starts under a rate limit are confirmed, within this long.
	settleWithin  = 45 * time.Millisecond
	confirmWithin = 3 * time.Millisecond
	// An invocation holds about this much work ahead of its slots, and only of kinds up to quickJob long.
	lookAhead = 100 * time.Millisecond
	quickJob  = 250 * time.Millisecond
	// With free slots it looks for new jobs ever less often, between these bounds.
	// Without, it still calls once a second, to hear of cancelled jobs.
	minPoll, maxPoll, busyPoll = 50 * time.Millisecond, 400 * time.Millisecond, time.Second
	// A backlog that would keep one invocation busy for longer than this brings up another.
	largeBacklog = time.Second

	// What one exchange claims or settles at most.
	batchJobs    = 2000
	batchEntries = 256
	batchBytes   = 8 << 20
)

// pace measures how fast an invocation gets through jobs, so that it claims what it will soon start and no more.
type pace struct {
	roundTrip time.Duration
	// The handlers that ended in a recent window, which is halved whenever it grows long.
	ended       float64
	window      time.Duration
	measuredAt  time.Time
	endedBefore int

	lastWake time.Time
	waking   sync.WaitGroup
}

// horizon is how much work is worth holding: more when Redis is far away.
func (p *pace) horizon() time.Duration { return max(lookAhead, 4*p.roundTrip) }

// patience is how long a claimed job may wait for a slot before it is handed back for others to take.
func (p *pace) patience() time.Duration { return 2*quickJob + p.horizon() }

func (p *pace) measure(now time.Time, ended int) {
	if !p.measuredAt.IsZero() {
		for p.window > p.horizon() {
			p.ended, p.window = p.ended/2, p.window/2
		}
		p.ended, p.window = p.ended+float64(ended-p.endedBefore), p.window+now.Sub(p.measuredAt)
	}
	p.measuredAt, p.endedBefore = now, ended
}

// jobsIn returns how many jobs end in d, at the recent rate.
func (p *pace) jobsIn(d time.Duration) int {
	return int(max(p.ended, 0) * float64(d) / float64(max(p.window, 1)))
}

// want sizes the next claim. The caller holds the pool's mutex.
func (l *line) want(now time.Time) store.Want {
	inv, p := l.inv, &l.inv.pool
	inv.pace.measure(now, p.ended-int(inv.tell.backlog.Load()))
	left := inv.time.handlersEnd.Sub(now)
	want := store.Want{
		TimeoutsMS: l.timeoutsMS, Closed: l.closed, LeftMS: left.Milliseconds(),
		Fresh: !l.visited || now.Before(inv.freshUntil), QuickUS: quickJob.Microseconds(),
	}
	if !inv.claiming() || slices.ContainsFunc(inv.lines, func(other *line) bool { return other.supplied && other.lastClaim.Before(l.lastClaim) }) {
		return want
	}

	horizon := min(inv.pace.horizon(), left/4)
	want.Slots = p.freeSlots()
	want.AheadUS = horizon.Microseconds() * int64(inv.config.Concurrency)
	want.Bytes = 2 * batchBytes
	for _, t := range p.waiting {
		want.AheadUS -= t.TypicalUS
		want.Bytes -= t.Size()
	}
	want.Jobs = min(want.Slots+max(min(inv.pace.jobsIn(horizon), 2*batchJobs)-len(p.waiting), 0), batchJobs)
	want.Bytes = min(want.Bytes, batchBytes)
	if want.Bytes <= 0 {
		want.Slots, want.Jobs = 0, 0
	}
	if inv.holding() == 0 {
		// Suspects run one at a time, so they get half of an invocation at most while other jobs wait.
		if want.Suspects = "last"; left > inv.time.budget()/2 {
			want.Suspects = "first"
		}
	}
	return want
}

func (inv *invocation) claiming() bool {
	return inv.stopped == "" && !inv.hooksBehind() && (inv.solo == nil || inv.solo.over.Load() && inv.holding() == 0)
}

func (inv *invocation) hooksBehind() bool {
	return int(inv.tell.backlog.Load()) > inv.config.Concurrency+inv.pace.jobsIn(inv.pace.horizon())
}

// holding counts the tasks that are claimed and not yet on their way back to Redis.
func (inv *invocation) holding() int {
	n := 0
	for _, l := range inv.lines {
		n += l.holding
	}
	return n
}

// nextExchange returns the line whose exchange is due first, or nil if the invocation needs no more.
// Of several that are due, the one that has gone longest without a claim is first, so queues take turns.
func (inv *invocation) nextExchange(now time.Time) (next *line, due time.Time) {
	working, finishedAt := false, time.Time{}
	for _, l := range inv.lines {
		working = working || l.lock.open || (!l.visited || l.revisit || l.supplied) && !l.givenUp && inv.stopped == ""
		if len(l.finished) > 0 {
			// Waiting a twentieth of a job's time lets the jobs around it share the exchange.
			finishedAt = earlier(finishedAt, l.finishedSince.Add(min(l.finished[0].outcome.took/20, settleWithin)))
		}
	}
	if !working {
		return nil, time.Time{}
	}
	for _, l := range inv.lines {
		at := l.due(now, finishedAt)
		if at.IsZero() {
			continue
		}
		if at.Before(now) {
			at = now
		}
		if next == nil || at.Before(due) || at.Equal(due) && l.lastClaim.Before(next.lastClaim) {
			next, due = l, at
		}
	}
	return next, due
}

// due returns when the line next needs an exchange, or the zero time if it needs none.
// finishedAt is when the slots that tasks have freed are worth filling.
func (l *line) due(now, finishedAt time.Time) time.Time {
	inv, p := l.inv, &l.inv.pool
	switch {
	case l.givenUp || inv.stopped != "" && !l.lock.open:
		return time.Time{}
	case !l.visited || l.revisit || l.urgent || len(l.finished) == l.holding && l.lock.open && (l.holding > 0 || !l.hasReasonToStay()):
		return now
	}

	due := l.sentAt.Add(min(busyPoll, inv.config.LockDuration/4))
	if len(l.finished) > 0 {
		due = earlier(due, l.finishedSince.Add(settleWithin))
	}
	if len(l.finished) >= batchJobs {
		return now
	}
	// A start counts from its confirmation, so any delay comes off the rate. That matters once the limit is reached.
	if l.rateWindow > 0 && l.last.More {
		due = earlier(due, l.repliedAt.Add(max(l.rateWindow/100, confirmWithin)))
	} else if l.rateWindow > 0 {
		due = earlier(due, l.repliedAt.Add(confirmWithin))
	}
	if inv.stopped != "" {
		return due
	}
	if l.last.Pending {
		return now
	}
	if at := l.nextDue(); at != 0 {
		due = earlier(due, l.localTime(at))
	}

	free := inv.claiming() && p.freeSlots() > 0
	switch {
	case l.supplied && inv.claiming() && len(p.waiting) <= p.refill && !finishedAt.IsZero():
		return earlier(due, finishedAt)
	case l.supplied && free:
		return now
	case free && (inv.holding() > 0 || l.nextDue() == 0):
		return earlier(due, l.sentAt.Add(min(max(l.sentAt.Sub(l.lastClaim)/4, minPoll), maxPoll)))
	case free:
		return earlier(due, l.sentAt.Add(maxPoll))
	}
	return due
}

// scaleOut brings up another invocation when this one cannot take what is waiting: there is much of it,
// or it no longer fits. The call is made on the side, so that it holds up no job.
func (l *line) scaleOut(now time.Time, unfit bool) {
	inv := l.inv
	large := time.Duration(l.last.BacklogMS)*time.Millisecond > largeBacklog*time.Duration(inv.config.Concurrency)
	if l.store.Settings().Wake != nil && l.last.More && l.lock.open && (large || unfit) && now.Sub(inv.pace.lastWake) > largeBacklog/2 {
		inv.pace.lastWake = now
		inv.pace.waking.Go(func() { l.store.Wake(inv.calls) })
	}
}
