package fanout_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestMain(m *testing.M) { local.Main(m) }

// numbers fans out over 1 to its argument.
var numbers = job.Kind[int]("numbers")

func upTo(_ context.Context, last, after int) ([]int, error) {
	var page []int
	for n := after + 1; n <= min(last, after+700); n++ {
		page = append(page, n)
	}
	return page, nil
}

type fixture struct {
	*testing.T
	q *queue.Queue
	r *runner.Runner
}

func setUp(t *testing.T, retention queue.Retention, options ...runner.Option) fixture {
	t.Helper()
	t.Parallel()
	q, err := queue.Open(local.RedisURL(t), queue.Config{Name: local.QueueName(t), Retention: retention, Policy: job.Policy{Attempts: 1}})
	f := fixture{T: t, q: q}
	f.must(err)
	t.Cleanup(func() { _ = q.Close() })
	f.r, err = runner.New(q, runner.Config{Budget: 2 * time.Minute, Linger: -1, Logger: slog.New(slog.DiscardHandler)}, options...)
	f.must(err)
	return f
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) enqueue(j job.Job) {
	f.Helper()
	receipts, err := f.q.Enqueue(f.Context(), j.ID("parent"))
	if f.must(err); receipts[0].Duplicate {
		f.Fatal("the parent is a duplicate")
	}
}

func (f fixture) run() {
	f.Helper()
	_, err := f.r.Run(f.Context())
	f.must(err)
}

func (f fixture) skip(d time.Duration) { f.must((*store.Queue)(f.q).Skip(f.Context(), d)) }

// parentIs checks the parent's state and its counts of children.
func (f fixture) parentIs(state job.State, made, completed, failed int) job.Record {
	f.Helper()
	r, err := f.q.Get(f.Context(), "parent")
	f.must(err)
	if c := r.Children; r.State != state || c == nil || c.Made != made || c.Completed != completed || c.Failed != failed {
		f.Fatalf("the parent is %s with %+v (%s), want %s with %d made, %d completed, %d failed", r.State, c, r.Error, state, made, completed, failed)
	}
	return r
}

func (f fixture) counts() queue.Counts {
	f.Helper()
	stats, err := f.q.Stats(f.Context())
	f.must(err)
	return stats.Counts
}
