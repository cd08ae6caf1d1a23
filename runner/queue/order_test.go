package queue_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proxy"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

var memo = job.Kind[string]("memo")

// newRunner runs the kinds note and memo with one handler.
func newRunner(t *testing.T, q *queue.Queue, config runner.Config, fn func(context.Context, string) error, options ...runner.KindOption) *runner.Runner {
	t.Helper()
	config.Budget, config.Logger = 2*time.Minute, slog.New(slog.DiscardHandler)
	r, err := runner.New(q, config, runner.Handle(note, fn, options...), runner.Handle(memo, fn))
	must(t, err)
	return r
}

// runOrder drains the queue one job at a time, and returns the arguments in the order in which they ran.
func runOrder(t *testing.T, q *queue.Queue) (order []string) {
	t.Helper()
	r := newRunner(t, q, runner.Config{Concurrency: 1, Linger: -1}, func(_ context.Context, name string) error {
		order = append(order, name)
		return nil
	})
	_, err := r.Run(t.Context())
	must(t, err)
	return order
}

// claim takes jobs as an invocation that then dies would.
func claim(t *testing.T, q *queue.Queue, n int) (names []string) {
	t.Helper()
	s := (*store.Queue)(q)
	reply, err := s.Exchange(t.Context(), &store.Exchange{
		Lock: store.Caller{Token: store.NewCaller().Token, Call: 1}, LockForMS: time.Hour.Milliseconds(),
		Want: store.Want{Kinds: []string{"note", "memo"}, Access: []string{"yy", "yy"}, CostsUS: []int64{0, 0}, Slots: n, Jobs: n, Bytes: 1 << 20},
	})
	must(t, err)
	for _, j := range reply.Claimed {
		args, _ := j.Args()
		names = append(names, args[1:len(args)-1])
	}
	return names
}

func skip(t *testing.T, q *queue.Queue, d time.Duration) {
	t.Helper()
	must(t, (*store.Queue)(q).Skip(t.Context(), d))
}

func TestAnUrgentJobIsNextAfterARetryADelayOrAStall(t *testing.T) {
	urgent := note.New("urgent").Priority(1)
	for how, sendAway := range map[string]func(*testing.T, *queue.Queue){
		"delay": func(t *testing.T, q *queue.Queue) { enqueue(t, q, urgent.Delay(time.Hour)) },
		"stall": func(t *testing.T, q *queue.Queue) { enqueue(t, q, urgent); claim(t, q, 1) },
		"retry": func(t *testing.T, q *queue.Queue) {
			enqueue(t, q, urgent.Backoff(job.Fixed(time.Hour)))
			_, err := newRunner(t, q, runner.Config{}, func(context.Context, string) error { return errors.New("no") }).Run(t.Context())
			must(t, err)
		},
	} {
		t.Run(how, func(t *testing.T) {
			q := open(t)
			sendAway(t, q)
			enqueue(t, q, slices.Repeat([]job.Job{note.New("ordinary"), memo.New("ordinary")}, 50)...)
			skip(t, q, 2*time.Hour)
			if order := runOrder(t, q); len(order) != 101 || order[0] != "urgent" {
				t.Errorf("the urgent job was number %d of %d", slices.Index(order, "urgent")+1, len(order))
			}
		})
	}
}

func TestExtremePrioritiesAreFirstInFirstOutAcrossKindsAfterBillionsOfJobs(t *testing.T) {
	q := open(t)
	root, err := msgpack.Marshal(map[string]float64{"ticket": 1<<52 - 7})
	must(t, err)
	must(t, (*store.Queue)(q).Client().HSet(t.Context(), store.Keys(q.Name())[0], "Queue", root).Err())

	var want []string
	for i := range 5 {
		for _, priority := range []int{math.MinInt32, 0, math.MaxInt32} {
			enqueue(t, q, []job.Kind[string]{note, memo}[i/2%2].New(fmt.Sprint(priority, " ", i)).Priority(priority))
		}
	}
	for _, priority := range []int{math.MaxInt32, 0, math.MinInt32} {
		for i := range 5 {
			want = append(want, fmt.Sprint(priority, " ", i))
		}
	}
	if got := runOrder(t, q); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestOneTenantsBacklogDelaysAnothersJobByNoMoreThanABatch(t *testing.T) {
	for name, c := range map[string]struct{ big, small job.Job }{
		"one kind":       {note.New("big").Tenant("big"), note.New("small").Tenant("small")},
		"two kinds":      {note.New("big").Tenant("big"), memo.New("small").Tenant("small")},
		"without tenant": {note.New("big"), note.New("small").Tenant("small")},
	} {
		t.Run(name, func(t *testing.T) {
			q := open(t)
			enqueue(t, q, slices.Repeat([]job.Job{c.big}, 100_000)...)
			for _, first := range []int{0, 30, 250} {
				claim(t, q, first)
				enqueue(t, q, c.small)
				if next := append(claim(t, q, 20), claim(t, q, 20)...); !slices.Contains(next, "small") {
					t.Errorf("after %d more jobs, two batches held only the big tenant's", first)
				}
			}
		})
	}
}

func TestTenantsWithBacklogsShareEvenlyAndEachKeepsItsOrder(t *testing.T) {
	q := open(t)
	for _, tenant := range []string{"a", "b", "c"} {
		for i := range 50 {
			enqueue(t, q, note.New(fmt.Sprintf("%02d %s", i, tenant)).Tenant(tenant))
		}
	}
	if got := runOrder(t, q); len(got) != 150 || !slices.IsSorted(got) {
		t.Errorf("got %q, want the tenants in turn", got)
	}
}

func TestAHundredThousandTenantsAreServedAndLeaveNoRows(t *testing.T) {
	q := open(t)
	jobs := make([]job.Job, 100_000)
	for i := range jobs {
		jobs[i] = note.New("").Tenant(fmt.Sprint(i))
	}
	enqueue(t, q, jobs...)
	report, err := newRunner(t, q, runner.Config{}, func(context.Context, string) error { return nil }).Run(t.Context())
	must(t, err)
	if rows := (*store.Queue)(q).Client().HLen(t.Context(), store.Keys(q.Name())[0]).Val(); report.Completed != len(jobs) || rows > 10 {
		t.Errorf("%d jobs completed, and %d rows are left", report.Completed, rows)
	}
}

func TestDebounceRunsOneAndKeepsOneWaitingWithTheNewestArguments(t *testing.T) {
	q := open(t)
	enqueue(t, q, note.New("1").Debounce("k", 0), note.New("other key").Debounce("j", time.Hour))
	var mu sync.Mutex
	var ran []string
	r := newRunner(t, q, runner.Config{}, func(ctx context.Context, version string) error {
		if version == "1" {
			for _, next := range []string{"2", "3", "4"} {
				enqueue(t, q, note.New(next).Debounce("k", 0))
			}
			if got := claim(t, q, 10); len(got) > 0 {
				t.Errorf("%q could start while the first was running", got)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		ran = append(ran, version)
		return ctx.Err()
	})
	_, err := r.Run(t.Context())
	must(t, err)
	if got := counts(t, q); !slices.Equal(ran, []string{"1", "4"}) || got != (queue.Counts{Delayed: 1, Completed: 2, Cancelled: 2}) {
		t.Errorf("%q ran, and the counts are %+v", ran, got)
	}
}

func TestDebounceWaitsForQuietAndARetryGivesWayToANewerJob(t *testing.T) {
	q := open(t)
	for _, version := range []string{"1", "2", "3"} {
		enqueue(t, q, note.New(version).Debounce("k", time.Hour))
		skip(t, q, 50*time.Minute)
		if got := runOrder(t, q); len(got) > 0 {
			t.Fatalf("%q ran before the key was quiet", got)
		}
	}
	skip(t, q, 11*time.Minute)
	report, err := newRunner(t, q, runner.Config{}, func(context.Context, string) error {
		enqueue(t, q, note.New("4").Debounce("k", time.Hour))
		return errors.New("no")
	}).Run(t.Context())
	must(t, err)
	skip(t, q, 2*time.Hour)
	if got := runOrder(t, q); report.Cancelled != 1 || !slices.Equal(got, []string{"4"}) {
		t.Errorf("%d were cancelled, and then %q ran", report.Cancelled, got)
	}
}

func TestThrottleTakesOneJobPerWindow(t *testing.T) {
	q := open(t)
	throttled := func(name string) job.Job { return note.New(name).Throttle("k", time.Hour) }
	got := enqueue(t, q, throttled("first"), throttled("second"), memo.New("other kind").Throttle("k", time.Hour))
	if got[1] != (queue.Receipt{ID: got[0].ID, Duplicate: true}) {
		t.Errorf("got %v, want the second to be a duplicate of the first", got)
	}
	ran := runOrder(t, q)
	enqueue(t, q, throttled("after the first has run"))
	skip(t, q, time.Hour)
	enqueue(t, q, throttled("next window"))
	if ran = append(ran, runOrder(t, q)...); !slices.Equal(ran, []string{"first", "other kind", "next window"}) {
		t.Errorf("%q ran", ran)
	}
}

func TestAJobThatComesBackJoinsTheBackOfOtherKindsToo(t *testing.T) {
	q := open(t)
	enqueue(t, q, note.New("delayed").Delay(time.Hour), memo.New("waiting"))
	skip(t, q, 2*time.Hour)
	if got := runOrder(t, q); !slices.Equal(got, []string{"waiting", "delayed"}) {
		t.Errorf("got %q", got)
	}
}

func TestCancellingTheNewerDebouncedJobLetsTheOlderOneRetry(t *testing.T) {
	q := open(t)
	enqueue(t, q, note.New("old").Debounce("k", 0).Backoff(job.Fixed(time.Hour)))
	report, err := newRunner(t, q, runner.Config{}, func(ctx context.Context, _ string) error {
		enqueue(t, q, note.New("new").Debounce("k", 0).ID("new"))
		return errors.Join(errors.New("no"), q.Cancel(ctx, "new"))
	}).Run(t.Context())
	if must(t, err); report.Retried != 1 {
		t.Errorf("got %+v", report.Counts)
	}
}

func TestReplacingDebouncedJobsCostsCommandsPerBatch(t *testing.T) {
	t.Parallel()
	q, err := queue.Open(local.OwnRedis(t).URL, queue.Config{})
	must(t, err)
	defer q.Close()
	jobs := make([]job.Job, 1000)
	for i := range jobs {
		jobs[i] = note.New("").Debounce(fmt.Sprint(i), time.Hour)
	}
	commands := func() int {
		info, err := (*store.Queue)(q).Info(t.Context(), "stats")
		n, bad := strconv.Atoi(info["total_commands_processed"])
		must(t, errors.Join(err, bad))
		return n
	}
	enqueue(t, q, jobs...)
	before := commands()
	enqueue(t, q, jobs...)
	if used := commands() - before; used > 30 || counts(t, q) != (queue.Counts{Delayed: 1000, Cancelled: 1000}) {
		t.Errorf("that took %d commands, and left %+v", used, counts(t, q))
	}
}

func TestAQueueThatIsOutOfReachDoesNotStopTheOthers(t *testing.T) {
	q, link := open(t), proxy.For(t, local.RedisURL(t))
	down, err := queue.Open(link.URL, queue.Config{Name: local.QueueName(t)})
	must(t, err)
	defer down.Close()
	link.Refuse()
	enqueue(t, q, note.New(""))
	r, err := runner.New(down, runner.Config{Budget: time.Minute}, runner.Serve(q, runner.Handle(note, func(context.Context, string) error { return nil })))
	must(t, err)
	if report, err := r.Run(t.Context()); report.Completed != 1 || report.Stopped != runner.StopError || !errors.Is(err, queue.ErrUnavailable) {
		t.Errorf("got %+v, %v", report, err)
	}
}
