package runner

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/stintjobs/stint/internal/crash"
	"github.com/stintjobs/stint/internal/running"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// task is one claimed job, from its claim until it is settled.
type task struct {
	*store.Job
	*claim
	handler *handler

	// The pool's mutex guards these.
	started  time.Time
	cancel   context.CancelFunc
	unwanted bool // Redis has asked for it to stop

	over     atomic.Bool // its handler has returned or been abandoned
	progress atomic.Pointer[job.Progress]
	reading  atomic.Pointer[string]
	step     atomic.Pointer[store.Step]

	outcome outcome // set as it joins its visit's finished tasks
}

// claim is what the tasks of one exchange have in common.
type claim struct {
	visit   *visit
	call    int
	at      time.Time
	redisAt store.Time
	fresh   bool // the invocation had just begun, so they start whether or not they fit
	alone   bool // its one task is a suspect
}

// panicked is the error of a handler that panicked.
type panicked struct{ value, stack string }

func (p *panicked) Error() string { return "panic: " + p.value }

// deadline is when the handler's context ends at the latest.
func (t *task) deadline() time.Time {
	return earlier(t.started.Add(t.handler.policy.Timeout), t.visit.inv.time.handlersEnd)
}

// run calls the handler inside the middleware. A panic is its error, even one in the methods of the error it returns.
func (t *task) run(ctx context.Context) (o outcome) {
	defer func() {
		if value := recover(); value != nil {
			o = t.judge("", &panicked{fmt.Sprint(value), string(debug.Stack())}, time.Now())
		}
	}()
	crash.At(ctx, crash.AfterClaim)
	result, err := t.invoke(ctx, t.visit.inv.middleware)
	if t.step.Load() != nil {
		crash.At(ctx, crash.BetweenPages)
	} else {
		crash.At(ctx, crash.BeforeSettle)
	}
	return t.judge(result, err, time.Now())
}

func (t *task) invoke(ctx context.Context, middleware []Middleware) (string, error) {
	if len(middleware) == 0 {
		return t.handler.run(ctx, t.Args())
	}
	var result string
	err := middleware[0](ctx, func(ctx context.Context) (err error) {
		result, err = t.invoke(ctx, middleware[1:])
		return err
	})
	return result, err
}

// Record implements [running.Job].
func (t *task) Record() job.Record {
	record := t.Job.Record(t.visit.queue.Name())
	record.Invocation = t.visit.inv.id
	return record
}

// Held implements [running.Job].
func (t *task) Held() bool { return !t.over.Load() && t.visit.lock.held() }

// LastAttempt implements [running.Job].
func (t *task) LastAttempt() bool {
	record := t.Record()
	return record.AttemptsSpent+1 >= cmp.Or(record.Attempts, t.handler.policy.Attempts)
}

// Invocation implements [running.Job].
func (t *task) Invocation() running.Invocation {
	inv := t.visit.inv
	return running.Invocation{ID: inv.id, HandlersEnd: inv.time.handlersEnd, Deadline: inv.time.deadline, Budget: inv.time.budget()}
}

// Stored implements [store.Parent].
func (t *task) Stored() (*store.Queue, *store.Job) { return t.visit.store, t.Job }

// Step implements [store.Parent].
func (t *task) Step(step *store.Step) { t.step.Store(step) }

// ReadTo implements [store.Parent].
func (t *task) ReadTo(reading string, soon bool) {
	t.reading.Store(&reading)
	if soon {
		t.visit.inv.pool.checkpoint(t.visit)
	}
}

// readTo returns how far a final step has read, in this attempt or an earlier one.
func (t *task) readTo() string {
	if reading := t.reading.Load(); reading != nil {
		return *reading
	}
	if t.Family != nil {
		return t.Family.Reading
	}
	return ""
}
