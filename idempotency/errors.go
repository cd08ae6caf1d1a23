package idempotency

import (
	"errors"
	"fmt"
	"time"

	"github.com/stintjobs/stint/internal/ledgerdb"
	"github.com/stintjobs/stint/internal/running"
	"github.com/stintjobs/stint/runner/job"
)

// Errors that cost a job no attempt. Outside a job, call the guard again later.
var (
	// ErrBusy means that another attempt holds the guard, or that a row is locked.
	ErrBusy = errors.New("busy")
	// ErrNoTime means that less time is left than the effect's timeout.
	ErrNoTime = running.ErrNoTime
	// ErrLockLost means that the job may belong to another invocation, so no effect was started.
	ErrLockLost = errors.New("the job's lock is gone")
	// ErrUnavailable means that Postgres could not be reached, or did not answer in time.
	ErrUnavailable = running.ErrLedgerDown
)

// Errors that fail a job for good.
var (
	// ErrInDoubt means that the effect may or may not have happened. [Ledger.Resolve] settles it.
	ErrInDoubt = errors.New("in doubt")
	// ErrRefused is wrapped by [Refused].
	ErrRefused = errors.New("refused")
	// ErrDifferentInput means that the operation and key are taken by an effect with another Input.
	ErrDifferentInput = errors.New("the key was used before with different input")
)

// ErrNotMigrated means that [Ledger.Migrate] has not been run.
var ErrNotMigrated = ledgerdb.ErrNotMigrated

// errSkipped stops an effect whose mark changed no row. Guards turn it into an [Outcome].
var errSkipped = errors.New("skipped: the mark changed no row")

// NotDone is how an effect says that it certainly did not happen, as after a refused connection
// or a 4xx SMTP reply. The mark is undone and the job is retried. err may be a verdict, such as
// job.RetryAfter. NotDone returns nil for nil.
func NotDone(err error) error {
	if err == nil {
		return nil
	}
	return notDoneError{err}
}

// Refused is how an effect says that it did not happen and never will, as for an unknown recipient.
// The mark is undone and the job fails. The ledger remembers the refusal for 30 days, or until
// [Ledger.Resolve] clears it, and skips other jobs for the same key. Refused returns nil for nil.
func Refused(err error) error {
	if err == nil {
		return nil
	}
	return refusedError{job.Permanent(fmt.Errorf("%w: %w", ErrRefused, err))}
}

type notDoneError struct{ error }

func (e notDoneError) Unwrap() error { return e.error }

type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// guardError is an error as a guard returns it.
type guardError struct{ error }

func (e guardError) Unwrap() error { return e.error }

// certainty reads what an effect's error says about the effect. What an inner guard's effect
// said is no evidence about the outer one, and nor is one of several joined errors.
func certainty(err error) (notDone, refused bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		switch err.(type) { //nolint:errorlint // The loop unwraps, and the outermost counts.
		case notDoneError:
			return true, false
		case refusedError:
			return true, true
		case guardError:
			return false, false
		}
	}
	return false, false
}

const (
	busyWait   = time.Second
	outageWait = 3 * time.Second
)

func busy(why string, wait time.Duration) error {
	return fmt.Errorf("%w: %s; %w", ErrBusy, why, job.Snooze(wait.Truncate(time.Millisecond)+time.Millisecond))
}

func unavailable(cause error) error {
	return &job.Verdict{Err: fmt.Errorf("%w: %w", ErrUnavailable, cause), Free: true, Delay: outageWait}
}

func lockLost() error { return &job.Verdict{Err: ErrLockLost, Free: true, Delay: busyWait} }

func inDoubt(cause error) error {
	return job.Permanent(fmt.Errorf("%w (settle it with `stint effects resolve`): %w", ErrInDoubt, cause))
}

// errorBytes is an error as the ledger stores it.
func errorBytes(err error) []byte {
	const limit = 1 << 10
	text := err.Error()
	return []byte(text[:min(len(text), limit)])
}
