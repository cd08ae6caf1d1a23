package runner_test

import (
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
	}{
		"a no-op backlog, half a command a job": {jobs: 20_000, most: 10_000},
		"50 ms jobs, two commands a job":        {jobs: 600, most: 1200, takes: 50 * time.Millisecond},
		"one job alone, fewer than 32":          {jobs: 1, most: 31},
	} {
		t.Run(name, func(t *testing.T) {
			q, r := warm(t, runner.Handle(work, taking(c.takes)))
			jobs := make([]job.Job, c.jobs)
			for i := range jobs {
				jobs[i] = work.New(i)
			}
			if _, total := billed(t, q, func() {
				enqueue(t, q, jobs...)
				equal(t, "completed", run(t, r).Completed, c.jobs)
			}); total > c.most {
				t.Fatalf("%d commands for %d jobs; want %d at most", total, c.jobs, c.most)
			}
		})
	}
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
