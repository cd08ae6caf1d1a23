package runner

import (
	"slices"
	"sync"
	"time"

	"github.com/stintjobs/stint/internal/store"
)

const (
	// An invocation holds about this much work ahead of its slots, and only of kinds up to quickJob long.
	lookAhead = 100 * time.Millisecond
	quickJob  = 250 * time.Millisecond
	// A backlog that would keep one invocation busy for longer than this brings up another.
	largeBacklog = time.Second

	// What one exchange claims or settles at most.
	batchJobs    = 2000
	batchEntries = 200
	batchBytes   = store.ChunkBytes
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
func (v *visit) want(now time.Time) store.Want {
	inv, p := v.inv, &v.inv.pool
	inv.pace.measure(now, p.ended-int(inv.tell.backlog.Load()))
	left := inv.time.handlersEnd.Sub(now)
	want := store.Want{
		TimeoutsMS: v.timeoutsMS, Closed: v.closed, LeftMS: left.Milliseconds(),
		Fresh: !v.arrived || now.Before(inv.freshUntil), QuickUS: quickJob.Microseconds(),
	}
	if !inv.claiming() || v.yields() {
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

// yields reports whether it is another queue's turn to fill the slots.
func (v *visit) yields() bool {
	return slices.ContainsFunc(v.inv.visits, func(other *visit) bool { return other.supplied && other.lastClaim.Before(v.lastClaim) })
}

func (inv *invocation) claiming() bool {
	holdsSuspect := inv.solo && inv.holding() > 0
	return inv.stopped == "" && !holdsSuspect && !inv.hooksBehind()
}

func (inv *invocation) hooksBehind() bool {
	return int(inv.tell.backlog.Load()) > inv.config.Concurrency+inv.pace.jobsIn(inv.pace.horizon())
}

// holding counts the tasks that are claimed and not yet on their way back to Redis.
func (inv *invocation) holding() int {
	n := 0
	for _, v := range inv.visits {
		n += v.holding
	}
	return n
}

// scaleOut brings up another invocation when this one cannot take what is waiting: there is much of it,
// or it no longer fits. The call is made on the side, so that it holds up no job.
func (v *visit) scaleOut(now time.Time, unfit bool) {
	inv := v.inv
	large := time.Duration(v.last.BacklogMS)*time.Millisecond > largeBacklog*time.Duration(inv.config.Concurrency)
	if v.store.Settings().Wake != nil && v.last.More && v.lock.open && (large || unfit) && now.Sub(inv.pace.lastWake) > largeBacklog/2 {
		inv.pace.lastWake = now
		inv.pace.waking.Go(func() { v.store.Wake(inv.calls) })
	}
}
