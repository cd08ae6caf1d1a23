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

// visit is an invocation's dealings with one queue. Its first exchange is its arrival. It has a lock for
// as long as it holds jobs or waits for some, and may open and close several. After an error it is given up.
type visit struct {
	*served
	inv    *invocation
	lock   lock
	report QueueReport

	arrived, givenUp bool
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
	// askAgain asks for an exchange at once, even without a lock.
	askAgain bool

	// The pool's mutex guards these.
	holding       int // its tasks, finished ones included
	finished      []*task
	finishedSince time.Time
	urgent        bool
}

func newVisit(inv *invocation, s *served) *visit {
	v := &visit{served: s, inv: inv, closed: map[string]bool{}, report: QueueReport{Queue: s.queue.Name()}}
	v.lock.drop()
	return v
}

// exchange settles what has finished, claims more and renews the lock, in one script.
func (v *visit) exchange() {
	inv := v.inv
	inv.pool.mu.Lock()
	settling := v.takeFinished()
	request := v.request(time.Now())
	inv.pool.mu.Unlock()

	slices.SortFunc(settling, func(a, b *task) int { return cmp.Compare(a.Seq, b.Seq) })
	request.Settle, request.Learned = settlements(settling), learn(settling)
	reply, err := v.send(request)
	if err == nil && reply.Lost {
		v.report.Recovered += reply.Recovered
		err = ErrLockLost
	}
	if err != nil {
		inv.fail(v, err)
		return
	}
	v.accept(request, reply)
	v.account(settling, reply)
	if len(request.Schedules) > 0 {
		v.fireSchedules(reply)
	}
}

func (v *visit) request(now time.Time) *store.Exchange {
	inv, settings := v.inv, v.store.Settings()
	v.lock.Call++
	request := &store.Exchange{
		Caller: v.lock.Caller, Open: v.lock.open, Arriving: !v.arrived, Woken: inv.calls.Value(wokenKey{}) != nil, Stay: v.staysForOthers(),
		LockForMS: min(inv.config.LockDuration, inv.time.end.Sub(now)).Milliseconds(),
		About:     store.About{ID: inv.id, BudgetMS: inv.time.budget().Milliseconds(), UsedMS: now.Sub(inv.time.start).Milliseconds()},
		Want:      v.want(now), Limits: v.limits, Keep: settings.Keep, Stopped: string(cmp.Or(inv.stopped, StopIdle)),
		Announces: slices.ContainsFunc(inv.hooks, func(h Hooks) bool { return h.Cancelled != nil }),
	}
	if v == inv.visits[0] {
		request.Fleet = settings.Fleet
	}
	if inv.stopped == "" {
		request.LingerMS = max(min(inv.config.Linger.Milliseconds(), request.Want.LeftMS), 1)
		if !v.arrived || v.scheduleAt != 0 && v.scheduleAt <= v.redisTime(now)+store.Time(request.LingerMS) {
			request.Schedules = v.scheduleSpecs
		}
	}
	inv.pool.each(func(t *task) {
		if t.visit != v {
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
	v.sentAt, v.askAgain = now, false
	return request
}

// send repeats an exchange for as long as the lock may last. Redis recognises the repeats.
func (v *visit) send(request *store.Exchange) (*store.Exchanged, error) {
	// Even a lock that seems over is worth one try: if nobody has recovered it, its jobs are still settled.
	giveUpAt := time.Now().Add(time.Second)
	if until := v.lock.until.Load(); until == nil {
		giveUpAt = v.sentAt.Add(v.inv.config.LockDuration)
	} else if until.After(giveUpAt) {
		giveUpAt = *until
	}
	ctx, cancel := context.WithDeadline(v.inv.calls, giveUpAt)
	defer cancel()

	var cause error
	for {
		reply, err := v.store.Exchange(ctx, request)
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
func (v *visit) accept(request *store.Exchange, reply *store.Exchanged) {
	inv, p, now := v.inv, &v.inv.pool, time.Now()
	if duration := time.Duration(request.LockForMS) * time.Millisecond; reply.Open {
		v.lock.extend(v.sentAt, duration, duration < inv.config.LockDuration.Truncate(time.Millisecond), func() {
			inv.interrupt(ErrLockLost)
			p.wake()
		})
	} else {
		v.lock.drop()
	}
	if inv.freshUntil.IsZero() {
		inv.freshUntil = now.Add(inv.time.freshFor())
	}
	inv.pace.roundTrip = (inv.pace.roundTrip*3 + min(now.Sub(v.sentAt), time.Second)) / 4
	if reply.Full {
		inv.stopped = cmp.Or(inv.stopped, StopFleetFull)
	}

	tasks := v.tasks(&claim{visit: v, call: request.Call, at: now, redisAt: reply.Now, fresh: request.Want.Fresh, alone: reply.Alone}, reply)
	unfit := len(tasks) == 0 && request.Want.Slots > 0 && !reply.Pending
	v.arrived, v.repliedAt, v.last, v.supplied = true, now, *reply, reply.More && !unfit
	v.last.Claimed, v.last.Groups, v.ranLate = nil, nil, !request.Want.Fresh
	if request.Unstarted == 0 {
		v.rateWindow = 0
	}
	for _, g := range reply.Groups {
		if window := time.Duration(g.RatedMS) * time.Millisecond; window > 0 {
			v.rateWindow = min(cmp.Or(v.rateWindow, window), window)
		}
	}
	if len(tasks) > 0 {
		v.lastClaim, inv.solo = now, reply.Alone
	}
	v.scaleOut(now, unfit)

	p.mu.Lock()
	defer p.mu.Unlock()
	v.holding += len(tasks)
	p.add(tasks)
	for _, t := range v.finished {
		if t.outcome.hold { // it came while this claim was on its way
			p.hold(t, now)
		}
	}
	// More is claimed when a quarter is left, or in time to arrive before that runs out.
	p.refill = min(max(len(p.waiting)/4, inv.pace.jobsIn(2*inv.pace.roundTrip)), batchJobs)
	if len(reply.Cancel) > 0 {
		v.cancel(reply.Cancel, now)
	}
}

func (v *visit) tasks(c *claim, reply *store.Exchanged) []task {
	tasks := make([]task, len(reply.Claimed))
	var h *handler
	for i := range tasks {
		claimed := &reply.Claimed[i]
		if h == nil || h.kind != claimed.Kind {
			h = v.handlers[claimed.Kind]
			h.times.adopt(claimed.Times)
		}
		tasks[i].Job, tasks[i].claim, tasks[i].handler = claimed, c, h
	}
	return tasks
}

// cancel stops the tasks that a caller or a parent no longer wants. Redis gives them their verdict.
func (v *visit) cancel(spans []store.Span, now time.Time) {
	v.inv.pool.each(func(t *task) {
		if t.visit == v && slices.ContainsFunc(spans, func(s store.Span) bool { return s.Holds(t.Seq) }) {
			if t.unwanted = true; t.cancel != nil {
				t.cancel()
			}
		}
	})
	v.inv.pool.handBackIf(now, func(t *task) bool { return t.unwanted })
}

// giveUp leaves the lock to run out. Whatever it held is recovered by another invocation.
func (v *visit) giveUp() {
	v.givenUp, v.arrived, v.supplied, v.askAgain = true, true, false, false
	v.lock.drop()
}

func (v *visit) explain(err error) error { return fmt.Errorf("queue %s: %w", v.queue.Name(), err) }

func (v *visit) nextDue() store.Time {
	if v.last.NextDue == 0 || v.scheduleAt != 0 && v.scheduleAt < v.last.NextDue {
		return v.scheduleAt
	}
	return v.last.NextDue
}

// localTime is no earlier than the moment at which Redis's clock shows t.
func (v *visit) localTime(t store.Time) time.Time {
	return v.repliedAt.Add(time.Duration(t-v.last.Now) * time.Millisecond)
}

func (v *visit) redisTime(t time.Time) store.Time {
	return v.last.Now + store.Time(t.Sub(v.repliedAt).Milliseconds())
}
