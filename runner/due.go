package runner

import (
	"slices"
	"time"
)

const (
	// Finished work is settled, and starts under a rate limit are confirmed, within this long.
	settleWithin  = 45 * time.Millisecond
	confirmWithin = 3 * time.Millisecond
	// With free slots an invocation looks for new jobs ever less often, between these bounds.
	// Without, it still calls once a second, to hear of cancelled jobs.
	minPoll, maxPoll, busyPoll = 50 * time.Millisecond, 400 * time.Millisecond, time.Second
)

// nextExchange returns the visit whose exchange is due first, or nil if the invocation needs no more.
// Of several that are due, the one that has gone longest without a claim is first, so queues take turns.
// The caller holds the pool's mutex.
func (inv *invocation) nextExchange(now time.Time) (next *visit, due time.Time) {
	if !slices.ContainsFunc(inv.visits, (*visit).unfinished) {
		return nil, time.Time{}
	}
	for _, v := range inv.visits {
		if v.givenUp || inv.stopped != "" && !v.lock.open {
			continue
		}
		at := v.lockDue(now)
		if inv.stopped == "" {
			at = earlier(at, v.claimDue(now))
		}
		if at.Before(now) {
			at = now
		}
		if next == nil || at.Before(due) || at.Equal(due) && v.lastClaim.Before(next.lastClaim) {
			next, due = v, at
		}
	}
	return next, due
}

// unfinished reports whether the invocation must go on for this queue's sake.
func (v *visit) unfinished() bool {
	return v.lock.open || v.inv.stopped == "" && (!v.arrived || v.askAgain || v.supplied)
}

// lockDue returns when the lock needs an exchange: to be renewed or let go, or to settle and confirm.
func (v *visit) lockDue(now time.Time) time.Time {
	allFinished := v.holding > 0 && len(v.finished) == v.holding
	needless := v.lock.open && v.holding == 0 && !v.hasReasonToStay()
	if v.urgent || allFinished || needless || len(v.finished) >= batchJobs {
		return now
	}

	due := v.sentAt.Add(min(busyPoll, v.inv.config.LockDuration/4))
	if len(v.finished) > 0 {
		due = earlier(due, v.finishedSince.Add(settleWithin))
	}
	// A start counts from its confirmation, so any delay comes off the rate. That matters once the limit is reached.
	if v.rateWindow > 0 && v.last.More {
		due = earlier(due, v.repliedAt.Add(max(v.rateWindow/100, confirmWithin)))
	} else if v.rateWindow > 0 {
		due = earlier(due, v.repliedAt.Add(confirmWithin))
	}
	return due
}

// claimDue returns when it is next worth asking for jobs, or the zero time if it is not.
func (v *visit) claimDue(now time.Time) time.Time {
	if !v.arrived || v.askAgain || v.last.Pending {
		return now
	}
	var due time.Time
	if at := v.nextDue(); at != 0 {
		due = v.localTime(at)
	}
	if !v.inv.claiming() {
		return due
	}

	p, refillAt := &v.inv.pool, v.inv.refillAt()
	switch lingering := v.inv.holding() == 0 && !due.IsZero(); {
	case v.supplied && len(p.waiting) <= p.refill && !refillAt.IsZero():
		return earlier(due, refillAt)
	case p.freeSlots() == 0:
		return due
	case v.supplied:
		return now
	case lingering:
		return earlier(due, v.sentAt.Add(maxPoll))
	}
	return earlier(due, v.sentAt.Add(min(max(v.sentAt.Sub(v.lastClaim)/4, minPoll), maxPoll)))
}

// refillAt returns when the slots that finished tasks have freed are worth filling, if any have finished.
// Waiting a twentieth of a job's time lets the jobs around it share the exchange.
func (inv *invocation) refillAt() (at time.Time) {
	for _, v := range inv.visits {
		if len(v.finished) > 0 {
			at = earlier(at, v.finishedSince.Add(min(v.finished[0].outcome.took/20, settleWithin)))
		}
	}
	return at
}

// hasReasonToStay reports whether an open lock that holds nothing is waiting for something.
func (v *visit) hasReasonToStay() bool {
	return v.inv.stopped == "" && (v.dueSoon() || v.staysForOthers())
}

// dueSoon reports whether the queue has something due that is worth lingering for.
func (v *visit) dueSoon() bool {
	at := v.nextDue()
	return at != 0 && int64(at-v.last.Now) <= max(v.inv.config.Linger.Milliseconds(), 1)
}

// staysForOthers reports whether the lock should last, though it may hold nothing,
// because the invocation waits for its hooks or is at work on another queue.
func (v *visit) staysForOthers() bool {
	// The first queue's lock is also the invocation's place in the fleet.
	seat := v == v.inv.visits[0] && v.store.Settings().Fleet > 0
	atWork := func(other *visit) bool {
		return other != v && (other.holding > 0 || other.supplied || seat && other.unfinished())
	}
	return v.inv.stopped == "" && (v.inv.hooksBehind() || slices.ContainsFunc(v.inv.visits, atWork))
}
