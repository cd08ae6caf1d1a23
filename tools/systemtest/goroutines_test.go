package systemtest

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

type idleWaker struct{}

func (idleWaker) Wake(context.Context) error { return nil }

// It is not parallel, so that the only new goroutines are its own.
func TestRunLeavesNoGoroutineBehind(t *testing.T) {
	const quick, held = job.Kind[int]("quick"), job.Kind[int]("held")
	q := openQueue(t, local.RedisURL(t), queue.Config{Name: local.QueueName(t), Waker: idleWaker{}, Logger: quiet})
	enqueue := func(kind job.Kind[int], count int) {
		jobs := make([]job.Job, count)
		for i := range jobs {
			jobs[i] = kind.New(i).ID(string(kind) + "-" + strconv.Itoa(i))
		}
		_, err := q.Enqueue(t.Context(), jobs...)
		check(t, err)
	}
	enqueue(quick, 200)
	var started atomic.Int64
	r, err := runner.New(q, runner.Config{Budget: 5 * time.Minute, Linger: -1, StopGrace: time.Millisecond, Logger: quiet},
		runner.Handle(quick, func(context.Context, int) error { return nil }),
		runner.Handle(held, func(ctx context.Context, _ int) error {
			started.Add(1)
			<-ctx.Done()
			return ctx.Err()
		}),
		runner.Hooks{Completed: func(context.Context, job.Record) {}})
	check(t, err)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())

	report, err := r.Run(t.Context())
	check(t, err)
	equal(t, "completed", report.Completed, 200)

	enqueue(held, 30)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var returned atomic.Bool
	go func() {
		defer returned.Store(true)
		report, err = r.Run(ctx)
	}()
	local.Eventually(t, "20 jobs start", func() bool { return started.Load() >= 20 })
	cancel()
	local.Eventually(t, "Run returns", returned.Load)
	check(t, err)
	equal(t, "returned", report.Returned, 20)
}
