package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/queue"
)

// How long to wait before an exchange that failed is sent again.
const resendPause = 50 * time.Millisecond

// line is an invocation's dealings with one queue.
type line struct {
	*served
	inv    *invocation
	lock   lock
	report QueueReport

	visited, givenUp bool
	ranLate          bool            // it was still looking for jobs when it no longer counted as just begun
	closed           map[string]bool // lanes that no longer fit
	lastClaim        time.Time

	// The last exchange: when it was sent, when its reply came, and the reply.
	sentAt, repliedAt time.Time
	last              store.Exchanged
	// supplied means that asking again would probably bring jobs.
	supplied bool
	// rateWindow is set while starts under a rate limit are still to be confirmed.
	rateWindow time.Duration
	// scheduleAt is when a schedule is next due.
	scheduleAt store.Time
	// revisit asks for an exchange at once, even without a lock.
	revisit bool

	// The pool's mutex guards these.
	holding       int // its tasks, finished ones included
	finished      []*task
	finishedSince time.Time
	urgent        bool
}

func newLine(inv *invocation, s *served) *line {
	l := &line{served: s, inv: inv, closed: map[string]bool{}, report: QueueReport{Queue: s.queue.Name()}}
	l.lock.drop()
	return l
}

// exchange settles what has finished, claims more and renews the lock, in one script.
func (l *line) exchange() {
	inv := l.inv
	inv.pool.mu.Lock()
	settling := l.takeFinished()
	request := l.request(time.Now())
	inv.pool.mu.Unlock()

	slices.SortFunc(settling, func(a, b *task) int { return cmp.Compare(a.Seq, b.Seq) })
	request.Settle, request.Learned = settlements(settling), learn(settling)
	reply, err := l.send(request)
	if err == nil && reply.Lost {
		l.report.Recovered += reply.Recovered
		err = ErrLockLost
	}
	if err != nil {
		inv.fail(l, err)
		return
	}
	l.accept(request, reply)
	l.account(settling, reply)
	if len(request.Schedules) > 0 {
		l.fireSchedules(reply)
	}
}

func (l *line) request(now time.Time) *store.Exchange {
	inv, settings := l.inv, l.store.Settings()
	l.lock.Call++
	request := &store.Exchange{
		Caller: l.lock.Caller, Open: l.lock.open, Arriving: !l.visited, Woken: inv.calls.Value(wokenKey{}) != nil, Stay: l.staysForOthers(),
		LockForMS: min(inv.config.LockDuration, inv.time.end.Sub(now)).Milliseconds(),
		About:     store.About{ID: inv.id, BudgetMS: inv.time.budget().Milliseconds(), UsedMS: now.Sub(inv.time.start).Milliseconds()},
		Want:      l.want(now), Limits: l.limits, Keep: settings.Keep, Stopped: string(cmp.Or(inv.stopped, StopIdle)),
		Announces: slices.ContainsFunc(inv.hooks, func(h Hooks) bool { return h.Cancelled != nil }),
	}
	if l == inv.lines[0] {
		request.Fleet = settings.Fleet
	}
	if inv.stopped == "" {
		request.LingerMS = max(min(inv.config.Linger.Milliseconds(), request.Want.LeftMS), 1)
		if !l.visited || l.scheduleAt != 0 && l.scheduleAt <= l.redisTime(now)+store.Time(request.LingerMS) {
			request.Schedules = l.scheduleSpecs
		}
	}
	inv.pool.each(func(t *task) {
		if t.line != l {
			return
		}
		if t.RatedMS > 0 && t.started.IsZero() {
			request.Unstarted = min(cmp.Or(request.Unstarted, t.call), t.call)
		}
		if p := t.progress.Load(); p != nil {
			request.Progress = append(request.Progress, store.Progress{Seq: t.Seq, Done: p.Done, Total: p.Total})
		}
		if reading := t.reading.Load(); reading != nil {
			request.Readings = append(request.Readings, store.Reading{Seq: t.Seq, Reading: *reading})
		}
	})
	l.sentAt, l.revisit = now, false
	return request
}

// staysForOthers reports whether the lock should last, though it may hold nothing, because the invocation
// is at work on another queue or waits for its hooks.
// The first queue's lock is also the invocation's place in the fleet.
func (l *line) staysForOthers() bool {
	seat := l == l.inv.lines[0] && l.store.Settings().Fleet > 0
	return l.inv.stopped == "" && (l.inv.hooksBehind() || slices.ContainsFunc(l.inv.lines, func(other *line) bool {
		return other != l && (other.holding > 0 || other.supplied || seat && (other.lock.open || !other.visited || other.revisit))
	}))
}

// dueSoon reports whether the queue has something due that is worth lingering for.
func (l *line) dueSoon() bool {
	at := l.nextDue()
	return at != 0 && at <= l.last.Now+store.Time(max(l.inv.config.Linger.Milliseconds(), 1))
}

// hasReasonToStay reports whether an open lock that holds nothing is waiting for something.
func (l *line) hasReasonToStay() bool {
	return l.inv.stopped == "" && (l.dueSoon() || l.staysForOthers())
}

// send repeats an exchange for as long as the lock may last. Redis recognises the repeats.
func (l *line) send(request *store.Exchange) (*store.Exchanged, error) {
	// Even a lock that seems over is worth one try: if nobody has recovered it, its jobs are still settled.
	giveUpAt := time.Now().Add(time.Second)
	if until := l.lock.until.Load(); until == nil {
		giveUpAt = l.sentAt.Add(l.inv.config.LockDuration)
	} else if until.After(giveUpAt) {
		giveUpAt = *until
	}
	ctx, cancel := context.WithDeadline(l.inv.calls, giveUpAt)
	defer cancel()

	var cause error
	for {
		reply, err := l.store.Exchange(ctx, request)
		if err == nil || !request.Open || !errors.Is(err, queue.ErrUnavailable) {
			return reply, err
		}
		cause = cmp.Or(cause, err)
		select {
		case <-time.After(resendPause):
		case <-ctx.Done():
			return nil, cause
		}
	}
}

// accept takes in a reply: the lock, the new tasks, and those that must stop.
func (l *line) accept(request *store.Exchange, reply *store.Exchanged) {
	inv, p, now := l.inv, &l.inv.pool, time.Now()
	if duration := time.Duration(request.LockForMS) * time.Millisecond; reply.Open {
		l.lock.extend(l.sentAt, duration, duration < inv.config.LockDuration.Truncate(time.Millisecond), func() {
			inv.interrupt(ErrLockLost)
			p.wake()
		})
	} else {
		l.lock.drop()
	}
	if inv.freshUntil.IsZero() {
		inv.freshUntil = now.Add(inv.time.freshFor())
	}
	inv.pace.roundTrip = (inv.pace.roundTrip*3 + min(now.Sub(l.sentAt), time.Second)) / 4
	if reply.Full {
		inv.stopped = cmp.Or(inv.stopped, StopFleetFull)
	}

	tasks := l.tasks(&claim{line: l, call: request.Call, at: now, redisAt: reply.Now, fresh: request.Want.Fresh, alone: reply.Alone}, reply)
	unfit := len(tasks) == 0 && request.Want.Slots > 0 && !reply.Pending
	l.visited, l.repliedAt, l.last, l.supplied = true, now, *reply, reply.More && !unfit
	l.last.Claimed, l.last.Groups, l.ranLate = nil, nil, !request.Want.Fresh
	if request.Unstarted == 0 {
		l.rateWindow = 0
	}
	for _, g := range reply.Groups {
		if window := time.Duration(g.RatedMS) * time.Millisecond; window > 0 {
			l.rateWindow = min(cmp.Or(l.rateWindow, window), window)
		}
	}
	if len(tasks) > 0 {
		if l.lastClaim, inv.solo = now, nil; reply.Alone {
			inv.solo = &tasks[0]
		}
	}
	l.scaleOut(now, unfit)

	p.mu.Lock()
	defer p.mu.Unlock()
	l.holding += len(tasks)
	p.add(tasks)
	for _, t := range l.finished {
		if t.outcome.hold { // it came while this claim was on its way
			p.hold(t, now)
		}
	}
	// More is claimed when a quarter is left, or in time to arrive before that runs out.
	p.refill = min(max(len(p.waiting)/4, inv.pace.jobsIn(2*inv.pace.roundTrip)), batchJobs)
	if len(reply.Cancel) > 0 {
		l.cancel(reply.Cancel, now)
	}
}

func (l *line) tasks(c *claim, reply *store.Exchanged) []task {
	tasks := make([]task, len(reply.Claimed))
	var h *handler
	for i := range tasks {
		claimed := &reply.Claimed[i]
		if h == nil || h.kind != claimed.Kind {
			h = l.handlers[claimed.Kind]
			h.times.adopt(claimed.Times)
		}
		tasks[i].Job, tasks[i].claim, tasks[i].handler = claimed, c, h
	}
	return tasks
}

// cancel stops the tasks that a caller or a parent no longer wants. Redis gives them their verdict.
func (l *line) cancel(spans []store.Span, now time.Time) {
	l.inv.pool.each(func(t *task) {
		if t.line == l && slices.ContainsFunc(spans, func(s store.Span) bool { return s.Holds(t.Seq) }) {
			if t.unwanted = true; t.cancel != nil {
				t.cancel()
			}
		}
	})
	l.inv.pool.handBackIf(now, func(t *task) bool { return t.unwanted })
}

// giveUp leaves the lock to run out. Whatever it held is recovered by another invocation.
func (l *line) giveUp() {
	l.givenUp, l.visited, l.supplied, l.revisit = true, true, false, false
	l.lock.drop()
}

func (l *line) explain(err error) error { return fmt.Errorf("queue %s: %w", l.queue.Name(), err) }

func (l *line) nextDue() store.Time {
	if l.last.NextDue == 0 || l.scheduleAt != 0 && l.scheduleAt < l.last.NextDue {
		return l.scheduleAt
	}
	return l.last.NextDue
}

// localTime is no earlier than the moment at which Redis's clock shows t.
func (l *line) localTime(t store.Time) time.Time {
	return l.repliedAt.Add(time.Duration(t-l.last.Now) * time.Millisecond)
}

func (l *line) redisTime(t time.Time) store.Time {
	return l.last.Now + store.Time(t.Sub(l.repliedAt).Milliseconds())
}
