//go:build unix

package runner_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

const childQueueVar = "STINT_TEST_CHILD_QUEUE"

func init() {
	children["hang"] = func() error {
		return runAsChild(runner.Config{}, runner.Handle(work, func(ctx context.Context, n int) error {
			fmt.Println("started")
			return untilCancelled(ctx, n)
		}))
	}
	children["exit"] = func() error {
		return runAsChild(runner.Config{}, runner.Handle(work, func(ctx context.Context, n int) error {
			if n == 2 {
				syscall.Exit(3)
			}
			return taking(100*time.Millisecond)(ctx, n)
		}))
	}
	children["freeze"] = freezeAndThaw
}

// runAsChild makes one invocation on the parent's queue, and prints how it ended.
func runAsChild(config runner.Config, handler runner.Option) error {
	q, err := queue.Open(os.Getenv(local.RedisURLVar), queue.Config{Name: os.Getenv(childQueueVar)})
	if err != nil {
		return err
	}
	config.Budget, config.Logger = ample, quiet
	r, err := runner.New(q, config, handler)
	if err != nil {
		return err
	}
	report, err := r.Run(context.Background())
	fmt.Printf("settled: %d, lock lost: %t\n", report.Completed+report.Failed+report.Retried, errors.Is(err, runner.ErrLockLost))
	return nil
}

// child is this test binary, running one of children.
type child struct {
	*exec.Cmd
	input  io.WriteCloser
	output *bufio.Scanner
}

func spawn(t *testing.T, name string, q *queue.Queue, env ...string) *child {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env = append(os.Environ(), childVar+"="+name, childQueueVar+"="+q.Name(), local.RedisURLVar+"="+local.RedisURL(t), "GORACE=atexit_sleep_ms=0")
	cmd.Env, cmd.Stderr = append(cmd.Env, env...), os.Stderr
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // it has been killed, or already waited for
	})
	return &child{cmd, input, bufio.NewScanner(output)}
}

func (c *child) expect(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		c.output.Scan()
		equal(t, "the child's next line", c.output.Text(), line)
	}
}

// exitCode waits for the child to end.
func (c *child) exitCode() int {
	_ = c.Wait() // the code says the same
	return c.ProcessState.ExitCode()
}

func TestTheNextInvocationRecoversTheJobsOfAKilledOne(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, work.New(0).ID("a").Attempts(1), work.New(1).ID("b").Attempts(1))
	victim := spawn(t, "hang", q)
	victim.expect(t, "started", "started")
	check(t, victim.Process.Kill())
	victim.exitCode()

	r := newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))
	early := run(t, r)
	equal(t, "while the lock lasts", early.Counts, runner.Counts{})
	skip(t, q, early.NextDue.Sub(stats(t, q).Now))
	equal(t, "when the report said", run(t, r).Counts, runner.Counts{Recovered: 2, Completed: 2})
	expectJob(t, q, "a", job.Completed, 1, job.EndKilled, job.EndCompleted)
}

func TestAJobThatAlwaysExitsTheProcessStallsAndItsBatchCompletes(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, numbered(work, 6)...)
	deaths := 0
	for ; deaths < 10 && spawn(t, "exit", q).exitCode() == 3; deaths++ {
		skip(t, q, time.Minute)
	}
	equal(t, "deaths: two in company and three alone", deaths, 5)
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Completed: 5, Failed: 1})
	record := expectJob(t, q, "work-2", job.Failed, 0, append(slices.Repeat([]job.Ending{job.EndKilled}, 5), job.EndStalled)...)
	contains(t, record.Error, "stalled")
}

const frozenLock = 2 * time.Second

// freezeAndThaw holds three jobs until its input closes. Then one succeeds, one fails and one asks a guard.
func freezeAndThaw() error {
	ledger, err := idempotency.Open(context.Background(), os.Getenv(local.DatabaseURLVar))
	if err != nil {
		return err
	}
	thawed := sync.OnceFunc(func() { _, _ = io.Copy(io.Discard, os.Stdin) })
	return runAsChild(runner.Config{LockDuration: frozenLock}, runner.Handle(work, func(ctx context.Context, n int) error {
		fmt.Println("started")
		if thawed(); n < 2 {
			return []error{nil, job.Permanent(errBroken)}[n]
		}
		// Without its cancellation, only the lock can tell the guard to refuse.
		_, err := idempotency.AtMostOnce(context.WithoutCancel(ctx), ledger, idempotency.Guard{Operation: "mail", Key: "1"},
			func(_ context.Context, mark func() error) (bool, error) { return true, mark() })
		fmt.Println("guard refused:", errors.Is(err, idempotency.ErrLockLost))
		return err
	}))
}

func TestAnInvocationFrozenPastItsLockIsRefusedByRedisAndByTheGuard(t *testing.T) {
	t.Parallel()
	q, database := newQueue(t, queue.Config{}), local.DatabaseURL(t)
	ledger, err := idempotency.Open(t.Context(), database)
	check(t, err)
	defer ledger.Close()
	check(t, ledger.Migrate(t.Context()))
	enqueue(t, q, numbered(work, 3)...)

	frozen := spawn(t, "freeze", q, local.DatabaseURLVar+"="+database)
	frozen.expect(t, "started", "started", "started")
	check(t, frozen.Process.Signal(syscall.SIGSTOP))
	run(t, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed)))
	equal(t, "counts while its lock lasts", stats(t, q).Counts, queue.Counts{Active: 3})
	// Real time must pass, since the frozen process has to see it too.
	local.Eventually(t, "the lock runs out", func() bool { return stats(t, q).Invocations == 0 })
	equal(t, "the takeover", run(t, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))).Counts, runner.Counts{Recovered: 3, Completed: 3})
	before := []job.Record{get(t, q, "work-0"), get(t, q, "work-1"), get(t, q, "work-2")}

	check(t, frozen.input.Close())
	check(t, frozen.Process.Signal(syscall.SIGCONT))
	frozen.expect(t, "guard refused: true", "settled: 0, lock lost: true")
	for _, record := range before {
		equal(t, "the record after the thaw", get(t, q, record.ID), record)
	}
	if _, err := ledger.Effect(t.Context(), "mail", "1"); !errors.Is(err, idempotency.ErrNotFound) {
		t.Fatalf("looking for the effect: %v", err)
	}
}
