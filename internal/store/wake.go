package store

import (
	"context"
	"time"
)

var wakeScript = newScript("wake")

const (
	// DefaultLinger is how long an invocation waits for a job that is about to be due.
	DefaultLinger = 2 * time.Second
	wakeTimeout   = 2 * time.Second
)

// waking asks a script whether to wake an invocation; see lua/lib/fleet.lua.
type waking struct {
	Fleet   int   `msgpack:"fleet,omitempty"`
	SoonMS  int64 `msgpack:"soon,omitempty"`
	Unheard bool  `msgpack:"unheard,omitempty"`
}

func (q *Queue) waking() waking {
	if q.settings.Wake == nil {
		return waking{}
	}
	return waking{q.settings.Fleet, Millis(DefaultLinger), q.unheard.Swap(false)}
}

type wakeRequest struct {
	envelope      `msgpack:",inline"`
	waking        `msgpack:",inline"`
	FailedAfterMS int64 `msgpack:"failedAfter,omitempty"`
}

type woken struct {
	Wake bool `msgpack:"wake"`
}

// Wake starts an invocation if it could start a job, unless waking is off, one is on its way or has
// free slots, or the fleet is full. A failure is logged and no more: the next tick runs the jobs.
func (q *Queue) Wake(ctx context.Context) {
	if q.settings.Wake == nil {
		return
	}
	reply, err := transition[woken](ctx, q, wakeScript, &wakeRequest{envelope: envelope{Rows: []string{"Locks", "Rate:Queue"}}, waking: q.waking()})
	q.heard(ctx, err)
	q.logFailedWake(ctx, err)
	if reply.Wake {
		q.wake(ctx)
	}
}

// heard follows a script that may have counted a wake as on its way. If nobody got its reply,
// that wake will never come, and the next script must not wait for it.
func (q *Queue) heard(ctx context.Context, err error) {
	if err != nil || ctx.Err() != nil {
		q.unheard.Store(true)
	}
}

// wake calls the waker. Redis is told of a failure, so that all callers back off together.
func (q *Queue) wake(ctx context.Context) {
	start := time.Now()
	limited, cancel := context.WithTimeout(ctx, wakeTimeout)
	defer cancel()
	if err := q.settings.Wake(limited); err != nil {
		q.logFailedWake(ctx, err)
		_, _ = transition[woken](ctx, q, wakeScript, &wakeRequest{FailedAfterMS: Millis(time.Since(start))})
	}
}

func (q *Queue) logFailedWake(ctx context.Context, err error) {
	if err != nil {
		q.Logger().WarnContext(ctx, "no invocation was woken; jobs wait for the next tick", "queue", q.settings.Name, "error", err)
	}
}
