package fanout_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

const ordinary = job.Kind[int]("ordinary")

func (f fixture) add(jobs ...job.Job) {
	f.Helper()
	_, err := f.q.Enqueue(f.Context(), jobs...)
	f.must(err)
}

func TestRetriedChildrenAllRunThoughRetentionDropsTheirParent(t *testing.T) {
	const children = 2500
	for name, retry := range map[string]func(f fixture){
		"in bulk": func(f fixture) {
			_, err := f.q.RetryAll(f.Context(), queue.Filter{State: job.Failed, Kind: "numbers.item"})
			f.must(err)
		},
		"through the parent": func(f fixture) { f.must(f.q.Retry(f.Context(), "parent")) },
	} {
		t.Run(name, func(t *testing.T) {
			var mended atomic.Bool
			var ran atomic.Int64
			f := setUp(t, queue.Retention{Completed: 10}, runner.Handle(ordinary, nothing), fanout.Handle(numbers, upTo, func(context.Context, int) error {
				if !mended.Load() {
					return errNo
				}
				ran.Add(1)
				return nil
			}, func(context.Context, int, *fanout.Children) error { return nil }))
			f.enqueue(numbers.New(children))
			f.run()
			f.parentIs(job.Completed, children, 0, children)

			mended.Store(true)
			f.must(f.q.Pause(t.Context(), queue.OfKind("numbers.item")))
			retry(f)
			f.add(slices.Repeat([]job.Job{ordinary.New(0)}, 50)...)
			f.run()
			f.must(f.q.Resume(t.Context(), queue.OfKind("numbers.item")))
			f.run()
			if got := f.counts(); ran.Load() != children || got != (queue.Counts{Completed: 10}) {
				t.Errorf("%d children ran, and the counts are %+v", ran.Load(), got)
			}
		})
	}
}

func TestChildrenPushNoOrdinaryJobOutOfRetention(t *testing.T) {
	for name, c := range map[string]struct {
		retention queue.Retention
		outcome   error
	}{
		"completed, by count": {retention: queue.Retention{Completed: 100}},
		"completed, by bytes": {retention: queue.Retention{CompletedBytes: 5000}},
		"failed, by count":    {queue.Retention{Failed: 100}, errNo},
		"failed, by bytes":    {queue.Retention{FailedBytes: 5000}, errNo},
	} {
		t.Run(name, func(t *testing.T) {
			handler := func(context.Context, int) error { return c.outcome }
			f := setUp(t, c.retention, runner.Handle(ordinary, handler), fanout.Handle(numbers, upTo, handler, nil))
			f.add(ordinary.New(0).ID("before"))
			f.run()
			f.enqueue(numbers.New(4000))
			f.run()
			for _, id := range []string{"before", "parent"} {
				if r, err := f.q.Get(t.Context(), id); err != nil || !r.State.Ended() {
					t.Errorf("job %s is %q: %v", id, r.State, err)
				}
			}
		})
	}
}

func TestManyFanOutsOnASmallRedisWaitForRoomAndDrain(t *testing.T) {
	t.Parallel()
	// All their first pages together would take 60 MB.
	const parents, children, room = 100, 100, 8 << 20
	const heavy = job.Kind[string]("heavy")
	q, err := queue.Open(local.OwnRedis(t, "--maxmemory", strconv.Itoa(room)).URL, queue.Config{})
	f := fixture{T: t, q: q}
	f.must(err)
	defer q.Close()
	var ran, most atomic.Int64
	f.r, err = runner.New(q, runner.Config{Budget: 5 * time.Minute, Linger: -1, Logger: slog.New(slog.DiscardHandler)},
		fanout.From(numbers, fanout.Slice(func(context.Context, int) ([]job.Job, error) {
			return slices.Repeat([]job.Job{heavy.New(strings.Repeat("x", 6000))}, children), nil
		}), nil),
		runner.Handle(heavy, func(ctx context.Context, _ string) error {
			if ran.Add(1)%children == 1 {
				most.Store(max(most.Load(), (*store.Queue)(q).Client().MemoryUsage(ctx, store.Keys(q.Name())[1], 0).Val()))
			}
			return nil
		}))
	f.must(err)
	f.add(slices.Repeat([]job.Job{numbers.New(0)}, parents)...)
	for before := int64(-1); ran.Load() > before; f.skip(time.Minute) {
		before = ran.Load()
		f.run()
	}
	// A page is let in as long as there is any room, and one exchange stores up to a chunk.
	if got := f.counts(); ran.Load() != parents*children || got != (queue.Counts{Completed: got.Completed}) || most.Load() > room+store.ChunkBytes {
		t.Errorf("%d children ran, their records took up to %d bytes, and the counts are %+v", ran.Load(), most.Load(), got)
	}
}

func TestARetriedDebouncedFanOutWaitsForItsSuccessor(t *testing.T) {
	const step = job.Kind[string]("step")
	for name, retry := range map[string]func(f fixture){
		"Retry":    func(f fixture) { f.must(f.q.Retry(f.Context(), "parent")) },
		"RunAgain": func(f fixture) { f.must(f.q.RunAgain(f.Context(), numbers.New(1).Debounce("k", 0).ID("parent"))) },
		"RetryAll": func(f fixture) {
			_, err := f.q.RetryAll(f.Context(), queue.Filter{State: job.Failed})
			f.must(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var events []string
			note := func(event string) error {
				mu.Lock()
				defer mu.Unlock()
				if events = append(events, event); len(events) <= 2 {
					return errNo
				}
				return nil
			}
			f := setUp(t, queue.Retention{}, runner.Handle(step, func(_ context.Context, event string) error { return note(event) }),
				fanout.From(numbers, fanout.Slice(func(_ context.Context, n int) ([]job.Job, error) {
					return []job.Job{step.New(fmt.Sprint("child ", n)).Delay(time.Duration(n-1) * time.Hour)}, nil
				}), func(_ context.Context, n int, _ *fanout.Children) error { return note(fmt.Sprint("end ", n)) }))
			f.enqueue(numbers.New(1).Debounce("k", 0))
			f.run()
			f.parentIs(job.Failed, 1, 0, 1)
			f.add(numbers.New(2).Debounce("k", 0))
			f.run()

			retry(f)
			f.run()
			f.skip(2 * time.Hour)
			f.run()
			if want := []string{"child 1", "end 1", "child 2", "end 2", "child 1", "end 1"}; !slices.Equal(events, want) {
				t.Errorf("got %q, want %q", events, want)
			}
		})
	}
}

func TestRetryingAParentRevivesAChildFanOutThatWasDeleted(t *testing.T) {
	const top = job.Kind[int]("top")
	var ran atomic.Int64
	f := setUp(t, queue.Retention{},
		fanout.From(top, fanout.Slice(func(context.Context, int) ([]job.Job, error) { return []job.Job{numbers.New(3)}, nil }), nil),
		fanout.Handle(numbers, upTo, func(context.Context, int) error { ran.Add(1); return nil }, nil))
	f.must(f.q.Pause(t.Context(), queue.OfKind("numbers.item")))
	f.enqueue(top.New(0))
	f.run()
	_, err := f.q.DeleteAll(t.Context(), queue.Filter{State: job.WaitingChildren, Kind: "numbers"})
	f.must(err)
	f.run()
	f.parentIs(job.Failed, 1, 0, 1)

	f.must(f.q.Resume(t.Context(), queue.OfKind("numbers.item")))
	f.must(f.q.Retry(t.Context(), "parent"))
	f.run()
	f.parentIs(job.Completed, 1, 1, 0)
	if got := f.counts(); ran.Load() != 3 || got != (queue.Counts{Completed: 5}) {
		t.Errorf("%d grandchildren ran, and the counts are %+v", ran.Load(), got)
	}
}
