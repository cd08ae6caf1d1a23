package runner

import (
	"context"
	"fmt"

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

func (h Hooks) apply(r *Runner, _ *served) error {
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
type announcer struct {
	batches chan []job.Record
	done    chan struct{}
}

// A few batches may queue up. After that the invocation waits, so that memory stays bounded.
const batchesAhead = 4

func (a *announcer) send(inv *invocation, records []job.Record) {
	if len(records) == 0 {
		return
	}
	if a.batches == nil {
		a.batches, a.done = make(chan []job.Record, batchesAhead), make(chan struct{})
		go a.deliver(inv)
	}
	select {
	case a.batches <- records:
	case <-inv.calls.Done():
	}
}

func (a *announcer) deliver(inv *invocation) {
	defer close(a.done)
	call := func(h hook, record job.Record) {
		defer func() {
			if value := recover(); value != nil {
				inv.config.Logger.ErrorContext(inv.calls, "a hook panicked", "job_id", record.ID, "kind", record.Kind, "error", fmt.Sprint(value))
			}
		}()
		h(inv.calls, record)
	}
	for records := range a.batches {
		for _, record := range records {
			for _, hooks := range inv.hooks {
				for _, h := range hooks.of(&record) {
					if h != nil && inv.calls.Err() == nil {
						call(h, record)
					}
				}
			}
		}
	}
}

// close waits for the hooks until ctx ends, and returns 1 if one had to be abandoned.
func (a *announcer) close(ctx context.Context) int {
	if a.batches == nil {
		return 0
	}
	close(a.batches)
	select {
	case <-a.done:
		return 0
	case <-ctx.Done():
		return 1
	}
}
