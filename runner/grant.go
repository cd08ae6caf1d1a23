package runner

import (
	"slices"
	"time"

	"github.com/stintjobs/stint/internal/store"
)

const (
	// An invocation holds about this much work ahead of its slots, or more if Redis is far away.
	lookAhead = 100 * time.Millisecond
	// What one exchange claims or settles at most.
	batchJobs, batchBytes = 2000, store.ChunkBytes
)

// need is what a visit must get from the pool to claim the jobs that it knows to be waiting.
type need int

const (
	needsNothing   need = iota
	needsToArrive       // it has yet to look
	needsRoom           // a slot, or room to hold quick jobs ahead
	needsSlot           // a free slot
	needsPool           // an empty pool, for a suspect
	needsPoolFirst      // the same, and other queues wait for that
)

// claimant is a visit's standing with the pool. Visits that need something stand in line, by their last turn.
type claimant struct {
	need     need
	turn     time.Time
	calling  bool // it is in an exchange, and so out of the line
	reserved grant
	alone    bool // it holds a suspect

	// Only its own loop uses these.
	hadTurn, hasSuspects bool
}

// grant is the part of the pool that is reserved for one claim.
type grant struct {
	slots, ahead, bytes int
	aheadTime, horizon  time.Duration
	alone               bool
	// A reservation lapses if the reply is slow, so that a silent queue keeps no other from the slots.
	lapses time.Time
}

// pace measures how many jobs an invocation runs and settles in a second. It claims ahead only what it
// gets through in a short time at that rate, so jobs that are slow to settle also slow its claims.
type pace struct {
	// The jobs that were settled in a recent window, which is halved whenever it grows long.
	jobs       float64
	window     time.Duration
	measuredAt time.Time
}

func (p *pace) measure(now time.Time, jobs int, horizon time.Duration) {
	if !p.measuredAt.IsZero() {
		for p.window > horizon {
			p.jobs, p.window = p.jobs/2, p.window/2
		}
		p.jobs, p.window = p.jobs+float64(jobs), p.window+now.Sub(p.measuredAt)
	}
	p.measuredAt = now
}

func (p *pace) jobsIn(d time.Duration) int {
	return int(p.jobs * float64(d) / float64(max(p.window, 1)))
}

// The functions below are called with the invocation's mutex held.

// settled notes that a visit is about to settle some jobs that ran, and sizes what the pool may hold ahead.
func (p *pool) settled(v *visit, jobs int, now time.Time) {
	p.horizon = max(lookAhead, 4*time.Duration(v.roundTrip.Load()))
	p.pace.measure(now, jobs, p.horizon)
	p.horizon = max(min(p.horizon, v.handlersEnd().Sub(now)/4), 0)
	p.ahead = min(p.pace.jobsIn(p.horizon), 2*batchJobs)
}

// room returns what is neither in use nor reserved.
func (p *pool) room(now time.Time) grant {
	room := grant{
		slots: p.inv.config.Concurrency - p.running - len(p.waiting), ahead: p.ahead - len(p.waiting), bytes: 2*batchBytes - p.waitingBytes,
		aheadTime: p.horizon*time.Duration(p.inv.config.Concurrency) - p.waitingTime, alone: p.running+len(p.waiting) == 0,
	}
	for _, v := range p.inv.visits {
		if r := &v.reserved; v.alone || r.alone && now.Before(r.lapses) {
			return grant{}
		} else if now.Before(r.lapses) {
			room.slots, room.ahead, room.aheadTime = room.slots-r.slots, room.ahead-r.ahead, room.aheadTime-r.aheadTime
			room.alone = false
		}
	}
	if room.bytes <= 0 || p.inv.hooksBehind() {
		return grant{}
	}
	return room
}

func (p *pool) freeSlots(now time.Time) int { return max(p.room(now).slots, 0) }

// first returns the visit at the head of the line, if any, and how many visits want jobs.
func (p *pool) first() (first *visit, wanting int) {
	for _, v := range p.inv.visits {
		if v.need <= needsToArrive || v.need == needsPool && p.running+len(p.waiting) > 0 {
			continue
		}
		if wanting++; !v.calling && (first == nil || v.turn.Before(first.turn)) {
			first = v
		}
	}
	return first, wanting
}

// serves reports whether it is a visit's turn, and the pool has what it needs.
// More is claimed ahead once half of what was held has been started.
func (p *pool) serves(v *visit, now time.Time) bool {
	if first, _ := p.first(); first != v {
		return false
	}
	room := p.room(now)
	if v.need >= needsPool {
		return room.alone && !v.anyOther((*visit).holdsJobs)
	}
	return room.slots > 0 || v.need == needsRoom && room.ahead > 0 && 2*room.ahead >= p.ahead && room.aheadTime > 0
}

// grant reserves a visit's share of the pool for the exchange that it is about to make. It gets nothing out
// of turn, or while it has more finished jobs than this exchange settles. A visit that knows of no
// waiting job only looks, unless no other is at work.
func (p *pool) grant(v *visit, now time.Time) grant {
	v.alone = v.alone && v.holding > 0
	first, wanting := p.first()
	room, inTurn := p.room(now), first == v || v.need <= needsToArrive && !v.anyOther((*visit).atWork)
	v.calling, v.reserved = true, grant{}
	defer p.nudgeFirst()
	room.alone = room.alone && v.holding == 0 && !v.anyOther((*visit).holdsJobs) && (v.hasSuspects || len(p.inv.visits) == 1)
	if !inTurn || !v.claiming() || len(v.finished) > 0 || v.need >= needsPool && !room.alone {
		return grant{}
	}

	share := func(n int) int { return (max(n, 0) + wanting - 1) / wanting }
	wanting = max(wanting, 1)
	g := grant{
		slots: share(room.slots), ahead: share(room.ahead), bytes: share(min(room.bytes, batchBytes)), alone: room.alone,
		aheadTime: max(room.aheadTime, 0), horizon: p.horizon, lapses: now.Add(minPoll + 4*time.Duration(v.roundTrip.Load())),
	}
	if g.slots > 0 || v.need == needsRoom && g.ahead > 0 {
		v.turn = now
	}
	v.reserved = g
	v.reserved.aheadTime /= time.Duration(wanting)
	return g
}

// release ends a visit's reservation when its exchange is over, and puts it back in line if it needs more.
func (p *pool) release(v *visit, n need, alone bool) {
	v.need, v.calling, v.reserved, v.alone = n, false, grant{}, alone || v.alone && v.holding > 0
	if p.nudgeFirst(); !slices.ContainsFunc(p.inv.visits, (*visit).goesOn) {
		p.inv.nudgeAll() // those that only stayed for others can end
	}
}

func (p *pool) nudgeFirst() {
	if first, _ := p.first(); first != nil {
		nudge(first.nudge)
	} else if len(p.inv.visits) == 1 {
		nudge(p.inv.visits[0].nudge)
	}
}

// nextLapse returns when the next reservation lapses, or the zero time.
func (p *pool) nextLapse(now time.Time) (next time.Time) {
	for _, v := range p.inv.visits {
		if v.reserved.lapses.After(now) {
			next = earlier(next, v.reserved.lapses)
		}
	}
	return next
}
