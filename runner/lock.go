package runner

import (
	"sync/atomic"
	"time"

	"github.com/stintjobs/stint/internal/store"
)

// lock is the runner's view of its lock on one queue. It errs on the early side:
// time is counted from before a renewal was sent, and Redis counts from when it arrived.
type lock struct {
	store.Caller
	open  bool
	until atomic.Pointer[time.Time] // nil while there is no lock
	alarm *time.Timer
}

func (l *lock) held() bool { return l.heldAt(time.Now()) }

// A frozen sandbox may stop the monotonic clock and the wall clock may be set back, so both must agree.
func (l *lock) heldAt(now time.Time) bool {
	until := l.until.Load()
	return until != nil && now.Before(*until) && now.UnixNano() < until.UnixNano()
}

// extend notes a renewal. Unless the lock now lasts to the invocation's end,
// lost is called shortly before it can run out.
func (l *lock) extend(sent time.Time, duration time.Duration, last bool, lost func()) {
	l.disarm()
	until := sent.Add(duration)
	if !last {
		until = until.Add(-duration / 10)
		l.alarm = time.AfterFunc(time.Until(until), lost)
	}
	l.open = true
	l.until.Store(&until)
}

// drop forgets the lock. The next one has another token, so that no late call can disturb it.
func (l *lock) drop() {
	l.disarm()
	l.Caller, l.open = store.NewCaller(), false
	l.until.Store(nil)
}

func (l *lock) disarm() {
	if l.alarm != nil {
		l.alarm.Stop()
	}
}
