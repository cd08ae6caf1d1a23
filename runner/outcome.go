package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stintjobs/stint/internal/running"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

const (
	maxErrorBytes = 1 << 10
	maxStackBytes = 4 << 10
)

// Why a handler's context ends, as [context.Cause] gives it.
var (
	errCutOff   = errors.New("the invocation ran out of time")
	errStopping = errors.New("the invocation was told to stop")
	// ErrLockLost means that an invocation could not renew its lock in time, because Redis was
	// out of reach or the process was frozen. Another invocation takes its jobs over.
	ErrLockLost = errors.New("the invocation lost its lock")
)

// outcome is what becomes of a task. Tasks with equal outcomes are settled together.
type outcome struct {
	verdict store.Verdict
	delay   time.Duration
	hold    bool // its whole kind waits too
	cut     bool // it still needs a full allowance
	closes  closing

	// These go into its history, unless ending is empty.
	ending             job.Ending
	spends             bool
	err, stack, result string

	took     time.Duration
	measured bool // took says something about its kind
}

// closing is what an invocation stops claiming after a task.
type closing uint8

const (
	closesLane closing = iota + 1
	closesKind
)

// unstarted returns the outcome of a task that must not start now, if this is one.
func (t *task) unstarted(now time.Time) (outcome, bool) {
	inv, needs := t.visit.inv, t.handler.policy.Timeout
	if !t.Cut {
		needs = t.handler.times.expect(needs)
	}
	switch {
	case t.Missing():
		return outcome{verdict: store.Lost}, true
	case t.Solo >= inv.config.MaxStalls:
		reason := fmt.Sprintf("stalled: the process died %d times while it ran this job alone", t.Solo)
		return outcome{verdict: store.Failed, ending: job.EndStalled, err: reason}, true
	case t.unwanted || !t.visit.lock.heldAt(now) || !now.Before(inv.time.handlersEnd):
		return outcome{verdict: store.Returned}, true
	case !t.fresh && now.Add(needs).After(inv.time.handlersEnd):
		return outcome{verdict: store.Returned, closes: closesLane}, true
	}
	return outcome{}, false
}

// judge decides what a handler's return means.
func (t *task) judge(result string, err error, now time.Time) outcome {
	o := outcome{took: now.Sub(t.started), measured: true}
	if err == nil {
		if o.verdict = store.Stepped; t.step.Load() == nil {
			o.verdict, o.ending, o.spends, o.result = store.Completed, job.EndCompleted, true, result
		} else if t.Note().Spent() > 0 {
			o.ending = job.EndPage
		}
		return o
	}

	o.ending, o.err = job.EndError, err.Error()
	verdict, _ := errors.AsType[*job.Verdict](err)
	timeout := t.handler.policy.Timeout
	interruption := context.Cause(t.visit.inv.handlers)
	switch p, isPanic := errors.AsType[*panicked](err); {
	case isPanic:
		o.ending, o.stack = job.EndPanic, clip(p.stack, maxStackBytes)
		t.spend(&o, nil)
	case errors.Is(err, running.ErrNoTime):
		t.refusedForTime(&o)
	case verdict != nil && verdict.Final:
		t.spend(&o, verdict)
	case verdict != nil && verdict.Free:
		o.verdict, o.ending, o.measured = store.Snoozed, job.EndSnoozed, verdict.Err == nil
		o.delay, o.hold, o.cut = verdict.Delay, verdict.WholeKind, t.Cut
		if errors.Is(err, running.ErrLedgerDown) {
			t.visit.inv.outage.CompareAndSwap(nil, verdict)
		}
		if verdict.Err == nil && errors.Unwrap(err) == nil {
			o.err = ""
		}
	case o.took >= timeout && t.reading.Load() != nil:
		o.verdict, o.ending = store.Snoozed, job.EndTimeout // it has moved its cursor, and goes on from there
	case o.took >= timeout:
		o.ending, o.err = job.EndTimeout, fmt.Sprintf("timed out after %s: %s", timeout, o.err)
		t.spend(&o, verdict)
	case !now.Before(t.visit.inv.time.handlersEnd) && t.visit.lock.heldAt(now):
		t.cutOff(&o)
	case interruption != nil || !t.visit.lock.heldAt(now):
		o.verdict, o.ending, o.measured = store.Returned, job.EndCutOff, false
		o.err = cmp.Or(interruption, ErrLockLost).Error()
	default:
		t.spend(&o, verdict)
	}
	o.err, o.delay = clip(o.err, maxErrorBytes), min(max(o.delay, 0), job.MaxDelay)
	return o
}

// spend counts the attempt, and retries the job if it has another.
func (t *task) spend(o *outcome, verdict *job.Verdict) {
	record := t.Record()
	o.verdict, o.spends = store.Retried, true
	switch {
	case verdict != nil && verdict.Final || t.LastAttempt():
		o.verdict = store.Failed
	case verdict != nil:
		o.delay = verdict.Delay
	default:
		o.delay = cmp.Or(record.Backoff, t.handler.policy.Backoff).After(record.AttemptsSpent + 1)
	}
}

// cutOff is free the first time, and whenever the job has moved its cursor. A job that is cut off
// even with a full allowance would loop for ever, so then it spends attempts.
func (t *task) cutOff(o *outcome) {
	o.ending, o.measured = job.EndCutOff, o.took > t.handler.times.expect(t.handler.policy.Timeout)
	if !t.Cut || t.reading.Load() != nil {
		o.verdict, o.err = store.CutOff, errCutOff.Error()
		return
	}
	o.cut = true
	o.err = fmt.Sprintf("cut off after %s, though it had a whole invocation: split the job, or give invocations more time", o.took.Round(time.Millisecond))
	t.spend(o, nil)
}

// refusedForTime is free, and the job next starts with a full allowance. If even that
// left too little for its effect, it is no better off than one that was cut off.
func (t *task) refusedForTime(o *outcome) {
	if t.Cut && t.fresh {
		t.cutOff(o)
	} else {
		*o = outcome{verdict: store.Returned, cut: true}
	}
	o.closes, o.measured = closesKind, false
}

// clip makes text fit for storing and showing.
func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit-len("…")] + "…"
	}
	return strings.ToValidUTF8(text, "?")
}
