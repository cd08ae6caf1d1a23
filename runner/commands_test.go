package runner_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// These tests are not parallel: how jobs fall into batches depends on their getting the processor.

// billed returns the commands that the server ran during act by name, those inside scripts too, and their sum.
func billed(t *testing.T, q *queue.Queue, act func()) (calls map[string]int, total int) {
	t.Helper()
	check(t, clientOf(q).ConfigResetStat(t.Context()).Err())
	act()
	lines, err := (*store.Queue)(q).Info(t.Context(), "commandstats")
	check(t, err)
	calls = map[string]int{}
	for name, line := range lines {
		if name = strings.TrimPrefix(name, "cmdstat_"); !strings.HasPrefix(name, "config") {
			count, _, _ := strings.Cut(strings.TrimPrefix(line, "calls="), ",")
			calls[name], err = strconv.Atoi(count)
			check(t, err)
			total += calls[name]
		}
	}
	if total == 0 {
		t.Fatal("the server counted no command")
	}
	t.Logf("%d commands: %v", total, calls)
	return calls, total
}

// warm returns a queue on a server of its own, and a runner that has already run a job on it.
func warm(t *testing.T, options ...runner.Option) (*queue.Queue, *runner.Runner) {
	t.Helper()
	q := openQueue(t, local.OwnRedis(t).URL, queue.Config{})
	r := newRunner(t, q, runner.Config{Linger: 2 * time.Second}, options...)
	setClock(t, q, "2030-01-01T09:30:00Z")
	enqueue(t, q, work.New(0))
	run(t, r)
	return q, r
}

func TestAnIdleWarmInvocationIsOneRoundTripAndAtMostFiveCommands(t *testing.T) {
	q, r := warm(t, runner.Handle(work, succeed), hourly, runner.Schedule{Job: other.New(0), Every: time.Hour})
	skip(t, q, time.Minute)
	calls, total := billed(t, q, func() { run(t, r) })
	if calls["evalsha"] != 1 || calls["eval"]+calls["info"]+calls["ping"] != 0 || total > 5 {
		t.Fatalf("%d commands: %v", total, calls)
	}
}

func TestCommandsFromEnqueueToCompletionStayWithinTheirBudget(t *testing.T) {
	for name, c := range map[string]struct {
		jobs, most int
		takes      time.Duration
		mixed      bool
	}{
		"a no-op backlog, a tenth of a command a job": {jobs: 20_000, most: 2000},
		"a mixed backlog, a tenth of a command a job": {jobs: 20_000, most: 2000, mixed: true},
		"50 ms jobs, one command a job":               {jobs: 600, most: 600, takes: 50 * time.Millisecond},
		"one job alone, twenty commands":              {jobs: 1, most: 20},
	} {
		t.Run(name, func(t *testing.T) {
			handlers, jobs := runner.Handle(work, taking(c.takes)), make([]job.Job, c.jobs)
			for i := range jobs {
				jobs[i] = work.New(i)
			}
			if c.mixed {
				handlers = runner.Options(handlers, mix(jobs))
			}
			q, r := warm(t, handlers)
			if _, total := billed(t, q, func() {
				enqueue(t, q, jobs...)
				equal(t, "completed", run(t, r).Completed, c.jobs)
			}); total > c.most {
				t.Fatalf("%d commands for %d jobs; want %d at most", total, c.jobs, c.most)
			}
		})
	}
}

// mix fills a slice with jobs of 12 kinds, 2,000 tenants and 3 priorities, with callers' ids, and returns their handlers.
// One job in twenty fails once.
func mix(jobs []job.Job) runner.Option {
	kind := func(i int) job.Kind[int] { return job.Kind[int]("kind-" + strconv.Itoa(i)) }
	random := rand.New(rand.NewPCG(1, 2))
	for i := range jobs {
		jobs[i] = kind(random.IntN(12)).New(i).ID(strconv.Itoa(i)).Tenant(strconv.Itoa(random.IntN(2000))).Priority(random.IntN(3))
	}
	var handlers []runner.Option
	for i := range 12 {
		handlers = append(handlers, runner.Handle(kind(i), func(ctx context.Context, n int) error {
			if record, _ := runner.Current(ctx); n%20 == 0 && record.AttemptsSpent == 0 {
				return errBroken
			}
			return nil
		}, runner.Backoff(job.Fixed(0))))
	}
	return runner.Options(handlers...)
}

func TestAnInvocationThatWaitsForAHandlerDoesNotSpin(t *testing.T) {
	q, r := warm(t, runner.Handle(work, succeed), runner.Handle(other, taking(time.Second)))
	enqueue(t, q, other.New(0), job.Kind[int]("unknown").New(0), work.New(0).Delay(time.Hour))
	var report runner.Report
	calls, _ := billed(t, q, func() { report = run(t, r) })
	if most := int(report.UsedMS/50) + 3; calls["evalsha"] > most {
		t.Fatalf("%d round trips in %d ms", calls["evalsha"], report.UsedMS)
	}
}
