package runner

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/stintjobs/stint/runner/job"
)

// Hooks are told what became of jobs once Redis has stored it, with the whole record, which retention
// may already have dropped. They are called one at a time, and a slow one slows the invocation.
// An invocation that is killed between the two does not call them. Any may be nil.
type Hooks struct {
	Completed func(context.Context, job.Record)
	// Retried follows an attempt that failed and will be followed by another.
	Retried func(context.Context, job.Record)
	Failed  func(context.Context, job.Record)
	// Stalled is called, after Failed, for a job that kept killing its process.
	Stalled func(context.Context, job.Record)
	// Cancelled is called by the next invocation to come by, wherever the job was cancelled.
	Cancelled func(context.Context, job.Record)
}

func (h Hooks) apply(r *Runner, _ *served) error { //nolint:unparam // it implements Option
	r.hooks = append(r.hooks, h)
	return nil
}

type hook = func(context.Context, job.Record)

func (h Hooks) of(record *job.Record) []hook {
	switch last := len(record.History) - 1; {
	case record.State == job.Completed:
		return []hook{h.Completed}
	case record.State == job.Cancelled:
		return []hook{h.Cancelled}
	case record.State != job.Failed:
		return []hook{h.Retried}
	case last >= 0 && record.History[last].Ending == job.EndStalled:
		return []hook{h.Failed, h.Stalled}
	}
	return []hook{h.Failed}
}

// announcer calls hooks on a goroutine of its own, so that a slow one does not hold up a lock's renewal.
// The invocation claims nothing while it is behind.
type announcer struct {
	backlog atomic.Int64 // records that have not been through the hooks

	mu   sync.Mutex
	last chan struct{} // closed when the last batch is done
}

func (a *announcer) send(inv *invocation, records []job.Record) {
	if len(records) == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	before, done := a.last, make(chan struct{})
	a.last = done
	a.backlog.Add(int64(len(records)))
	go func() {
		defer close(done)
		defer inv.nudgeAll()
		if before != nil {
			<-before
		}
		for i := 0; i < len(records) && inv.calls.Err() == nil; i++ {
			for _, hooks := range inv.hooks {
				for _, h := range hooks.of(&records[i]) {
					inv.callHook(h, &records[i])
				}
			}
			a.backlog.Add(-1)
		}
	}()
}

func (inv *invocation) callHook(h hook, record *job.Record) {
	defer func() {
		if value := recover(); value != nil {
			inv.config.Logger.ErrorContext(inv.calls, "a hook panicked", "job_id", record.ID, "kind", record.Kind, "error", fmt.Sprint(value))
		}
	}()
	if h != nil {
		h(inv.calls, *record)
	}
}

// wait must follow the last send. It waits for the hooks until ctx ends, and returns how many records they did not get through.
func (a *announcer) wait(ctx context.Context) int64 {
	if a.last != nil {
		select {
		case <-a.last:
		case <-ctx.Done():
		}
	}
	return a.backlog.Load()
}
