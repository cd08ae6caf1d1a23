package runner

import (
	"context"

	"github.com/stintjobs/stint/internal/running"
	"github.com/stintjobs/stint/runner/job"
)

type invocationIDKey struct{}

// WithInvocationID names the invocation that Run makes of ctx, for logs and histories.
// Without it, Run makes up a name.
func WithInvocationID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, invocationIDKey{}, id)
}

type wokenKey struct{}

// Woken marks the invocation that Run makes of ctx as started by a wake. Any other counts as a tick,
// so that a stopped tick shows even while wakes keep coming.
func Woken(ctx context.Context) context.Context { return context.WithValue(ctx, wokenKey{}, true) }

// Current returns the job whose handler or middleware was given ctx, as it was when it was claimed.
// This attempt's number is its AttemptsSpent plus one.
func Current(ctx context.Context) (job.Record, bool) {
	if j, ok := running.From(ctx); ok {
		return j.Record(), true
	}
	return job.Record{}, false
}

// Progress tells anyone who looks at the running job how far it is. It does not block:
// the latest figures reach Redis within a second. Outside a handler it does nothing.
func Progress(ctx context.Context, done, total int64) {
	if t, ok := ctx.Value(running.Key{}).(*task); ok {
		t.progress.Store(&job.Progress{Done: done, Total: total})
	}
}
