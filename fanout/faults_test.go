package fanout_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestEachPageHasAllTheParentsAttempts(t *testing.T) {
	failedAt := map[int]bool{}
	page := func(ctx context.Context, last, after int) ([]int, error) {
		if !failedAt[after] {
			failedAt[after] = true
			return nil, job.RetryAfter(0, errNo)
		}
		return upTo(ctx, last, after)
	}
	f := setUp(t, queue.Retention{}, fanout.Handle(numbers, page, nothing, nil, fanout.Parent(runner.Attempts(2))))
	f.enqueue(numbers.New(3000))
	f.run()
	f.parentIs(job.Completed, 3000, 3000, 0)
}

func TestASourceThatStopsWithItsContextHasNotReachedItsEnd(t *testing.T) {
	child, stalls := job.Kind[int]("child"), true
	f := setUp(t, queue.Retention{}, runner.Handle(child, nothing), fanout.From(numbers,
		fanout.Iterate(func(ctx context.Context, last, at int, yield func(job.Job, int) bool) error {
			for at < last && yield(child.New(at), at+1) {
				if at++; at == 5 && stalls {
					stalls = false
					<-ctx.Done()
					break
				}
			}
			return nil
		}), nil, fanout.Parent(runner.Timeout(time.Second), runner.Attempts(5), runner.Backoff(job.Fixed(0)))))
	f.enqueue(numbers.New(10))
	f.run()
	f.parentIs(job.Completed, 10, 10, 0)
}

func TestADebouncedFanOutHoldsItsKeyUntilItsFinalStep(t *testing.T) {
	var mu sync.Mutex
	var finals []int
	f := setUp(t, queue.Retention{}, fanout.Handle(numbers, upTo, nothing, func(_ context.Context, n int, _ *fanout.Children) error {
		mu.Lock()
		defer mu.Unlock()
		finals = append(finals, n)
		return nil
	}))
	f.must(f.q.Pause(t.Context(), queue.OfKind("numbers.item")))
	f.enqueue(numbers.New(500).Debounce("k", 0))
	f.run()
	_, err := f.q.Enqueue(t.Context(), numbers.New(1).Debounce("k", 0), numbers.New(0).Debounce("k", 0))
	f.must(err)
	f.run()
	f.must(f.q.Resume(t.Context(), queue.OfKind("numbers.item")))
	f.run()
	if !slices.Equal(finals, []int{500, 0}) {
		t.Errorf("the final steps ran in the order %v, want the old one and then the newest", finals)
	}
}

func TestAFanOutThatKeepsResultsWaitsForRoomInAFullRedis(t *testing.T) {
	t.Parallel()
	q, err := queue.Open(local.OwnRedis(t, "--maxmemory", "6mb").URL, queue.Config{})
	f := fixture{T: t, q: q}
	f.must(err)
	defer q.Close()
	f.r, err = runner.New(q, runner.Config{Budget: time.Minute, Linger: -1}, fanout.HandleResult(numbers, upTo,
		func(context.Context, int) (string, error) { return strings.Repeat("x", 1000), nil }, nil, fanout.Window(500)))
	f.must(err)
	f.enqueue(numbers.New(20_000))
	f.run()
	parent, err := q.Get(t.Context(), "parent")
	if f.must(err); parent.State != job.Delayed || parent.Children.Made > 10_000 || !strings.Contains(parent.Error, "full") {
		t.Fatalf("the parent is %s with %+v: %s", parent.State, parent.Children, parent.Error)
	}

	f.must((*store.Queue)(q).Client().ConfigSet(t.Context(), "maxmemory", "0").Err())
	f.skip(time.Minute)
	f.run()
	f.parentIs(job.Completed, 20_000, 20_000, 0)
}
