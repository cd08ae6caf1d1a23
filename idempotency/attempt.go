package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/stintjobs/stint/internal/running"
	"github.com/stintjobs/stint/runner/job"
)

const (
	maxLeaseMargin = 2 * time.Second
	// minTimeout keeps a caller outside a job from starting an effect that has no chance.
	minTimeout = 100 * time.Millisecond
	// retryPatience is how overdue an expected retry is before its effect counts as in doubt.
	retryPatience = 15 * time.Minute
)

// attempt is one call of a guard.
type attempt struct {
	Guard
	ledger *Ledger
	id     effectID
	kind   guardKind
	token  int64
	input  []byte

	job running.Job // nil outside a job
	// The effect must be over by end, and the process is by deadline. Both are zero if there is no limit.
	end, deadline time.Time
	// expires is when the effect's timeout passes.
	expires time.Time

	// previous is the row of a keyed attempt that this one takes over. That one may have had its effect.
	previous *row
}

// guarded is what all three guards share: it calls run unless the ledger already has the answer.
func guarded[R any](ctx context.Context, l *Ledger, g Guard, kind guardKind, run func(*attempt) (R, error)) (Outcome[R], error) {
	var outcome Outcome[R]
	var done *row
	a, err := newAttempt(ctx, l, g, kind)
	if err == nil {
		l.used.Store(true)
		done, err = a.consult(ctx)
	}
	switch {
	case err != nil:
	case done != nil:
		outcome.Replayed = true
		outcome.Result, err = replay[R](done)
	default:
		outcome.Result, err = run(a)
	}
	switch {
	case err == errSkipped: //nolint:errorlint // Wrapped, it would be an inner guard's.
		return Outcome[R]{Skipped: true}, nil
	case err != nil:
		return Outcome[R]{}, guardError{effectID{g.Operation, g.Key}.label(err)}
	}
	return outcome, nil
}

func newAttempt(ctx context.Context, l *Ledger, g Guard, kind guardKind) (*attempt, error) {
	input, err := g.fingerprint()
	if err = cmp.Or(g.validate(kind), err); err != nil {
		return nil, job.Permanent(err)
	}
	a := &attempt{Guard: g, ledger: l, id: effectID{g.Operation, g.Key}, kind: kind, token: rand.Int64(), input: input}
	a.Timeout = cmp.Or(g.Timeout, defaultTimeout)
	a.Grace = cmp.Or(g.Grace, defaultGrace)
	a.KeyLifetime = cmp.Or(g.KeyLifetime, defaultKeyLifetime)
	if j, ok := running.From(ctx); ok {
		invocation := j.Invocation()
		a.job, a.end, a.deadline = j, invocation.HandlersEnd, invocation.Deadline
		a.Timeout = min(a.Timeout, invocation.Budget/2)
	} else if deadline, ok := ctx.Deadline(); ok {
		a.end, a.deadline = deadline, deadline
		if g.Timeout == 0 {
			a.Timeout = min(a.Timeout, max(time.Until(deadline)/2, minTimeout))
		}
	}
	return a, a.mayStart(ctx, 0)
}

// mayStart returns an error unless the caller is still wanted and has more than need left.
func (a *attempt) mayStart(ctx context.Context, need time.Duration) error {
	switch {
	case !a.end.IsZero() && time.Until(a.end) <= need:
		return ErrNoTime
	case a.lockGone():
		return lockLost()
	}
	return context.Cause(ctx)
}

func (a *attempt) lockGone() bool { return a.job != nil && !a.job.Held() }

// admit starts the effect's timeout, and returns a context that nothing else ends.
// The timeout starts before the row is written, so the effect is over before its lease is.
func (a *attempt) admit(ctx context.Context) (context.Context, context.CancelFunc, error) {
	if err := a.mayStart(ctx, a.Timeout); err != nil {
		return nil, nil, err
	}
	a.expires = time.Now().Add(a.Timeout)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), a.expires)
	return ctx, cancel, nil
}

// consult reads the ledger. It returns the row if the effect has happened, and
// neither a row nor an error if this attempt may go ahead.
func (a *attempt) consult(ctx context.Context) (*row, error) {
	r, err := a.ledger.read(ctx, a.id)
	switch {
	case err != nil || r == nil:
		return nil, err
	case r.state == rowNotHappened:
		return nil, a.startOver(ctx, r)
	case r.input != nil && a.input != nil && !bytes.Equal(r.input, a.input):
		return nil, job.Permanent(ErrDifferentInput)
	case r.state == rowDone:
		return r, nil
	case r.state == rowRefused && a.job != nil && !a.origin().sameJob(r.origin):
		return nil, errSkipped
	case r.state == rowRefused:
		// The job that was refused must fail, even if it was killed before it could say so.
		return nil, job.Permanent(fmt.Errorf("%w earlier (clear it with `stint effects resolve`): %s", ErrRefused, r.error))
	case r.leaseUntil.After(r.now):
		return nil, busy("another attempt holds it", r.leaseUntil.Sub(r.now))
	case r.guard == keyed && a.kind == keyed && r.now.Add(a.Timeout).Before(r.startedAt.Add(a.KeyLifetime)):
		a.previous = r
		return nil, nil
	}
	return a.investigate(ctx, r)
}

// investigate deals with an attempt that ended without an answer and must not simply be repeated.
func (a *attempt) investigate(ctx context.Context, r *row) (*row, error) {
	cause := errors.New(cmp.Or(string(r.error), "an earlier attempt ended between its mark and its result"))
	answer, err := a.check(ctx)
	switch {
	case answer == Happened:
		return &row{}, a.record(ctx, finish{effectID: a.id, token: r.token})
	case a.Check != nil && r.goneAt.After(r.now):
		// r.now is from before the Check, so an answer never counts for a time after it was given.
		return nil, busy("an earlier attempt may still be under way", r.goneAt.Sub(r.now))
	case answer == NotHappened:
		return nil, a.startOver(ctx, r)
	case err != nil && (ctx.Err() != nil || a.job != nil && a.retryFollows(err)):
		return nil, err
	}
	// Should this write fail, the row's own doubt_at lists it later.
	_ = a.release(ctx, r.token, cause, 0)
	return nil, inDoubt(errors.Join(cause, err))
}

func (a *attempt) check(ctx context.Context) (Answer, error) {
	if a.Check == nil {
		return Unknown, nil
	}
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	answer, err := a.Check(ctx)
	if err != nil {
		return Unknown, fmt.Errorf("check: %w", err)
	}
	return answer, nil
}

// startOver removes the row and the mark of an effect that did not happen.
func (a *attempt) startOver(ctx context.Context, r *row) error {
	if err := a.mayStart(ctx, a.Timeout); err != nil {
		return err
	}
	// If another attempt has come between, the claim finds its row.
	if err := a.undo(ctx, r.token, nil); err != nil {
		return fmt.Errorf("undo: %w", err)
	}
	return nil
}

// retryFollows reports whether the job runs again after its handler returns err.
func (a *attempt) retryFollows(err error) bool {
	verdict, _ := errors.AsType[*job.Verdict](err)
	switch {
	case verdict != nil && verdict.Final:
		return false
	case verdict != nil && verdict.Free, errors.Is(err, ErrNoTime):
		return true
	}
	return a.job == nil || !a.job.LastAttempt()
}

// lastEndedIn reports whether the job's previous attempt ended in err.
func (a *attempt) lastEndedIn(err error) bool {
	if a.job == nil {
		return false
	}
	history := a.job.Record().History
	return len(history) > 0 && strings.Contains(history[len(history)-1].Error, err.Error())
}

func replay[R any](done *row) (result R, err error) {
	switch {
	case done.error != nil:
		err = errors.New(string(done.error))
	case done.result != nil:
		err = json.Unmarshal(done.result, &result)
	}
	return result, unusableResult(err)
}

func unusableResult(err error) error {
	if err == nil {
		return nil
	}
	return job.Permanent(fmt.Errorf("it happened, but its result cannot be replayed: %w", err))
}

func encodeResult[R any](result R) ([]byte, error) {
	encoded, err := json.Marshal(result)
	if len(encoded) > job.MaxResultBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is 256 KiB", job.ErrTooLarge, len(encoded))
	}
	return encoded, err
}
