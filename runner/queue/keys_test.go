package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// neighbours returns jobs that differ in kind, tenant or key, some only in where one name ends and the next begins.
func neighbours(keyed func(j job.Job, key string) job.Job) (jobs []job.Job) {
	for _, kind := range []job.Kind[string]{note, memo} {
		for _, names := range [][2]string{{"", "k"}, {"a", "k"}, {"b", "k"}, {"", "ak"}, {"", "ka"}, {"a:b", "k"}, {"a", "b:k"}} {
			jobs = append(jobs, keyed(kind.New("").Tenant(names[0]), names[1]))
		}
	}
	return jobs
}

func TestAThrottleKeyIsWithinItsKindAndTenant(t *testing.T) {
	q := open(t)
	jobs := neighbours(func(j job.Job, key string) job.Job { return j.Throttle(key, time.Hour) })
	first := enqueue(t, q, jobs...)
	for i, again := range enqueue(t, q, jobs...) {
		if first[i].Duplicate || again != (queue.Receipt{ID: first[i].ID, Duplicate: true}) {
			t.Errorf("job %d got %+v, and then %+v", i, first[i], again)
		}
	}
}

func TestADebounceKeyIsWithinItsKindAndTenant(t *testing.T) {
	q := open(t)
	jobs := neighbours(func(j job.Job, key string) job.Job { return j.Debounce(key, 0) })
	enqueue(t, q, jobs...)
	enqueue(t, q, jobs...)
	claim(t, q, 100)
	if got, want := counts(t, q), (queue.Counts{Active: len(jobs), Cancelled: len(jobs)}); got != want {
		t.Errorf("the counts are %+v, want %+v", got, want)
	}
}

func TestConcurrentCallsOfRunAgainLeaveOneJobForEachID(t *testing.T) {
	const ids = 50
	for before, outcome := range map[string]error{"gone": nil, "completed": nil, "failed": job.Permanent(errors.New("no"))} {
		t.Run(before, func(t *testing.T) {
			q := open(t)
			jobs := make([]job.Job, ids)
			for i := range jobs {
				jobs[i] = note.New(fmt.Sprint(i)).ID(fmt.Sprint(i))
			}
			if before != "gone" {
				enqueue(t, q, jobs...)
				_, err := newRunner(t, q, runner.Config{Linger: -1}, func(context.Context, string) error { return outcome }).Run(t.Context())
				must(t, err)
			}
			var callers sync.WaitGroup
			for _, j := range slices.Repeat(jobs, 3) {
				callers.Go(func() {
					if err := q.RunAgain(t.Context(), j); err != nil {
						t.Error(err)
					}
				})
			}
			callers.Wait()
			if got := counts(t, q); got != (queue.Counts{Waiting: ids}) {
				t.Errorf("the counts are %+v", got)
			}
			if ran := slices.Sorted(slices.Values(runOrder(t, q))); len(ran) != ids || len(slices.Compact(ran)) != ids {
				t.Errorf("these ran: %v", ran)
			}
		})
	}
}

func TestATenantsJobsKeepTheirOrderThroughItsLimit(t *testing.T) {
	q := open(t)
	add := func(names ...string) {
		for _, name := range names {
			enqueue(t, q, note.New(name).Tenant("a"))
		}
	}
	must(t, q.Pause(t.Context(), queue.OfTenant("a")))
	add("1", "2", "3", "4")
	claim(t, q, 1) // which parks them
	must(t, q.Resume(t.Context(), queue.OfTenant("a")))
	add("5")
	enqueue(t, q, memo.New("urgent").Priority(1))
	if got, want := slices.Concat(claim(t, q, 1), claim(t, q, 9), claim(t, q, 9)), []string{"urgent", "1", "2", "3", "4", "5"}; !slices.Equal(got, want) {
		t.Errorf("claimed %v, want %v", got, want)
	}
}
