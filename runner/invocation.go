package runner

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stintjobs/stint/internal/crash"
	"github.com/stintjobs/stint/runner/job"
)

const (
	// A handler is abandoned this long after its own timeout. A guard's effect may rightly outlast it.
	overdueAfterTimeout = 30 * time.Second
	// And this long after being cancelled by a stop. With the default grace, that is inside Cloud Run's 10 s.
	overdueAfterStop = 3 * time.Second
	maxBeforeTime    = 5 * time.Second
)

// invocation is one call of Run. Its loop makes every exchange with Redis; its pool runs the handlers.
type invocation struct {
	*Runner
	id     string
	time   timeline
	visits []*visit
	pool   pool
	pace   pace
	tell   announcer

	// calls is for Redis: it outlasts a cancelled Run, so that what is running can still be settled.
	calls context.Context //nolint:containedctx // an invocation lives as long as its call
	// handlers is the parent of every handler's context.
	handlers  context.Context //nolint:containedctx // as above
	interrupt context.CancelCauseFunc

	freshUntil time.Time
	solo       bool // its last claim was a suspect

	// Once stopped is set, nothing more is claimed.
	stopped                Stop
	interruptAt, abandonAt time.Time
	errs                   []error
	outage                 atomic.Pointer[job.Verdict] // the first that a guard met
}

// Run is one invocation. It returns when nothing is left that fits in its time, and always before its
// deadline. Cancelling ctx, as on SIGTERM, stops it claiming and settles what is running.
//
// The error is about infrastructure, never about a job. The report is valid with or without one.
func (r *Runner) Run(ctx context.Context) (Report, error) {
	times, err := newTimeline(ctx, r.config.Budget)
	if err != nil {
		return Report{Stopped: StopError}, err
	}
	id, _ := ctx.Value(invocationIDKey{}).(string)
	inv := &invocation{Runner: r, id: cmp.Or(clip(id, 64), strings.ToLower(rand.Text()[:12])), time: times, abandonAt: times.abandon}
	inv.pool = pool{inv: inv, nudge: make(chan struct{}, 1), workers: map[*worker]struct{}{}}
	for _, s := range r.served {
		inv.visits = append(inv.visits, newVisit(inv, s))
	}

	calls, endCalls := context.WithDeadline(context.WithoutCancel(ctx), times.end)
	defer endCalls()
	handlers, endHandlers := context.WithDeadlineCause(calls, times.handlersEnd, errCutOff)
	defer endHandlers()
	inv.calls = calls
	inv.handlers, inv.interrupt = context.WithCancelCause(handlers)

	inv.prepare(ctx)
	inv.loop(ctx)
	for _, v := range inv.visits {
		v.lock.drop()
	}
	inv.pool.exiting.Wait()
	if killed(ctx) {
		return Report{}, crash.ErrKilled
	}
	return inv.conclude()
}

func killed(ctx context.Context) bool { return errors.Is(context.Cause(ctx), crash.ErrKilled) }

func (inv *invocation) prepare(ctx context.Context) {
	if ctx.Err() != nil || !time.Now().Before(inv.time.handlersEnd) {
		return
	}
	if !inv.evictionChecked.Load() {
		for _, v := range inv.visits {
			if err := v.store.CheckEviction(inv.calls); err != nil {
				inv.fail(v, err)
			}
		}
		inv.evictionChecked.Store(len(inv.errs) == 0)
	}
	if len(inv.errs) == len(inv.visits) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, min(inv.time.budget()/4, maxBeforeTime))
	defer cancel()
	for _, duty := range inv.before {
		inv.errs = append(inv.errs, duty(ctx, inv.Queues()))
	}
}

// loop makes each exchange as it falls due, until no lock is held and no handler runs.
func (inv *invocation) loop(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	signal := ctx.Done()
	for {
		now := time.Now()
		inv.pool.mu.Lock()
		inv.windDown(ctx, now)
		next, due := inv.nextExchange(now)
		done := next == nil && len(inv.pool.workers) == 0
		inv.pool.mu.Unlock()

		switch {
		case done:
			return
		case next != nil && !due.After(now):
			next.exchange()
			continue
		case ctx.Err() != nil:
			signal = nil
		}
		timer.Reset(earlier(due, inv.nextWindDown(now)).Sub(now))
		select {
		case <-timer.C:
		case <-inv.pool.nudge:
		case <-signal:
		}
	}
}

// windDown stops claiming, cancels handlers and abandons them, each when its time has come.
// The caller holds the pool's mutex.
func (inv *invocation) windDown(ctx context.Context, now time.Time) {
	switch {
	case killed(ctx):
		inv.interrupt(crash.ErrKilled)
		inv.stop(StopSignal, now)
		for _, v := range inv.visits {
			v.giveUp()
		}
	case !now.Before(inv.time.handlersEnd):
		inv.stop(StopDeadline, inv.time.handlersEnd)
	case ctx.Err() != nil:
		inv.stop(StopSignal, now.Add(inv.config.StopGrace))
	}
	if errors.Is(context.Cause(inv.handlers), ErrLockLost) {
		inv.stop(StopError, now)
	}
	if !inv.interruptAt.IsZero() && !now.Before(inv.interruptAt) && now.Before(inv.time.handlersEnd) {
		inv.interrupt(errStopping)
	}

	p := &inv.pool
	p.abandon(now, func(t *task) bool { return !now.Before(earlier(inv.abandonAt, t.deadline().Add(overdueAfterTimeout))) })
	if p.abandoned > 0 {
		inv.stop(StopAbandoned, inv.time.handlersEnd)
	}
	stale := func(t *task) bool { return now.Sub(t.at) > inv.pace.patience() }
	if inv.stopped != "" {
		p.handBackIf(now, func(*task) bool { return true })
	} else if len(p.waiting) > 0 && stale(p.waiting[0]) && p.freeSlots() == 0 {
		p.handBackIf(now, stale)
	}
}

// stop ends claiming, and has handlers cancelled no later than interruptAt.
func (inv *invocation) stop(why Stop, interruptAt time.Time) {
	inv.stopped = cmp.Or(inv.stopped, why)
	inv.interruptAt = earlier(inv.interruptAt, interruptAt)
	inv.abandonAt = earlier(inv.abandonAt, interruptAt.Add(overdueAfterStop))
}

// nextWindDown returns when windDown may next have something to do.
func (inv *invocation) nextWindDown(now time.Time) time.Time {
	next := now.Add(inv.pace.patience() / 2)
	for _, at := range []time.Time{inv.time.handlersEnd, inv.interruptAt, inv.abandonAt} {
		if at.After(now) {
			next = earlier(next, at)
		}
	}
	return next
}

// fail gives a queue up for this invocation. If that held a lock, every handler must stop; if not, other queues go on.
func (inv *invocation) fail(v *visit, err error) {
	if v.lock.open {
		inv.interrupt(ErrLockLost)
		if !errors.Is(err, ErrLockLost) {
			err = fmt.Errorf("%w: %w", ErrLockLost, err)
		}
	}
	inv.errs = append(inv.errs, v.explain(err))
	v.giveUp()
}

// conclude does what is left after the last exchange, and reports.
func (inv *invocation) conclude() (Report, error) {
	report := Report{Invocation: inv.id, Stopped: cmp.Or(inv.stopped, StopIdle), BudgetMS: inv.time.budget().Milliseconds()}
	for _, v := range inv.visits {
		report.Counts = report.plus(v.report.Counts)
		report.Queues = append(report.Queues, v.report)
		if v.givenUp {
			report.Stopped = StopError
		}
		report.More = report.More || v.last.More
		report.NextDue = earlier(report.NextDue, earlier(v.nextDue().Time(), v.last.NextExpiry.Time()))
		// If it could start nothing even with all its time ahead, its successor would do no better.
		if v.last.More && (!v.lastClaim.IsZero() || v.ranLate) && !v.givenUp {
			v.store.Wake(inv.calls)
		}
	}
	if report.More && report.Stopped == StopIdle {
		report.Stopped = StopDeadline
	}
	if errors.Is(context.Cause(inv.handlers), ErrLockLost) && errors.Join(inv.errs...) == nil {
		inv.errs = append(inv.errs, ErrLockLost)
	}
	if outage := inv.outage.Load(); outage != nil {
		inv.errs = append(inv.errs, outage.Err)
	}
	inv.pace.waking.Wait()
	report.Abandoned = inv.pool.abandoned
	if missed := inv.tell.wait(inv.calls); missed > 0 {
		report.Abandoned++
		inv.errs = append(inv.errs, fmt.Errorf("time ran out before the hooks had been through %d jobs", missed))
	}
	report.UsedMS = time.Since(inv.time.start).Milliseconds()
	for _, duty := range inv.after {
		inv.errs = append(inv.errs, duty(inv.calls, report))
	}
	return report, errors.Join(inv.errs...)
}
