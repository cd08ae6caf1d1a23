package runner_test

import (
	"cmp"
	"context"
	"flag"
	"log"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/stintjobs/stint/dev/diff"
	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/internal/crash"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// childVar names the entry of children that this process is to run in place of the tests.
const childVar = "STINT_TEST_CHILD"

var children = map[string]func() error{}

func TestMain(m *testing.M) {
	if name := os.Getenv(childVar); name != "" {
		if err := children[name](); err != nil {
			log.Fatal(err)
		}
		return
	}
	// These tests mostly wait, so more of them fit than there are cores. The command line still overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	logging.Disable() // go-redis would report every outage that a test stages
	local.Main(m)
}

const (
	// ample is a budget or a lock that never matters.
	ample = 5 * time.Minute

	// Kinds whose argument is a number.
	work  = job.Kind[int]("work")
	other = job.Kind[int]("other")
)

var quiet = slog.New(slog.DiscardHandler)

func succeed(context.Context, int) error { return nil }

// untilCancelled is a handler that works for as long as it is allowed to.
func untilCancelled(ctx context.Context, _ int) error {
	<-ctx.Done()
	return ctx.Err()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if d := diff.IgnoringNil(want, got); d != "" {
		t.Fatalf("%s:\n%s", what, d)
	}
}

// newQueue returns a queue of the test's own on the shared Redis.
func newQueue(t testing.TB, config queue.Config) *queue.Queue {
	t.Helper()
	config.Name = local.QueueName(t)
	return openQueue(t, local.RedisURL(t), config)
}

func openQueue(t testing.TB, url string, config queue.Config) *queue.Queue {
	t.Helper()
	config.Logger = cmp.Or(config.Logger, quiet)
	q, err := queue.Open(url, config)
	check(t, err)
	t.Cleanup(func() { check(t, q.Close()) })
	return q
}

// newRunner has an ample budget, does not linger and logs nothing, unless config says otherwise.
func newRunner(t testing.TB, q *queue.Queue, config runner.Config, options ...runner.Option) *runner.Runner {
	t.Helper()
	config.Budget, config.Linger, config.Logger = cmp.Or(config.Budget, ample), cmp.Or(config.Linger, -1), cmp.Or(config.Logger, quiet)
	r, err := runner.New(q, config, options...)
	check(t, err)
	return r
}

// run makes one invocation, which must not fail.
func run(t testing.TB, r *runner.Runner) runner.Report {
	t.Helper()
	return start(t, r).wait()
}

// invocation is a call of Run in the background. The test waits for it before it ends.
type invocation struct {
	t      testing.TB
	id     string
	cancel context.CancelCauseFunc
	done   chan struct{}
	report runner.Report
	err    error
}

func start(t testing.TB, r *runner.Runner) *invocation {
	inv := &invocation{t: t, id: "request-" + strconv.FormatInt(time.Now().UnixNano(), 36), done: make(chan struct{})}
	var ctx context.Context
	ctx, inv.cancel = context.WithCancelCause(runner.WithInvocationID(t.Context(), inv.id))
	go func() {
		defer close(inv.done)
		inv.report, inv.err = r.Run(ctx)
	}()
	t.Cleanup(func() { <-inv.done })
	return inv
}

func (inv *invocation) result() (runner.Report, error) {
	inv.t.Helper()
	receive(inv.t, "Run to return", inv.done)
	return inv.report, inv.err
}

func (inv *invocation) wait() runner.Report {
	inv.t.Helper()
	report, err := inv.result()
	check(inv.t, err)
	return report
}

// kill ends the invocation without another word to Redis. Its lock stays until it runs out.
func (inv *invocation) kill() {
	inv.t.Helper()
	inv.cancel(crash.ErrKilled)
	receive(inv.t, "Run to return", inv.done)
}

func receive[T any](t testing.TB, what string, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(30 * time.Second):
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

// numbered returns n jobs whose arguments are 0, 1, 2 and so on, and whose ids are "kind-0" and so on.
func numbered(kind job.Kind[int], n int) []job.Job {
	jobs := make([]job.Job, n)
	for i := range jobs {
		jobs[i] = kind.New(i).ID(string(kind) + "-" + strconv.Itoa(i))
	}
	return jobs
}

// numberedID is the id of a numbered job of the kind work.
func numberedID(n int) string { return "work-" + strconv.Itoa(n) }

// upTo returns the arguments of n numbered jobs.
func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func enqueue(t testing.TB, q *queue.Queue, jobs ...job.Job) []queue.Receipt {
	t.Helper()
	receipts, err := q.Enqueue(t.Context(), jobs...)
	check(t, err)
	return receipts
}

func get(t testing.TB, q *queue.Queue, id string) job.Record {
	t.Helper()
	record, err := q.Get(t.Context(), id)
	check(t, err)
	return record
}

func stats(t testing.TB, q *queue.Queue) queue.Stats {
	t.Helper()
	s, err := q.Stats(t.Context())
	check(t, err)
	return s
}

// skip moves Redis's clock, as this queue sees it.
func skip(t testing.TB, q *queue.Queue, d time.Duration) {
	t.Helper()
	check(t, (*store.Queue)(q).Skip(t.Context(), d))
}

// expectJob checks a job's state, the attempts that it has spent, and how each entry of its history ended.
func expectJob(t testing.TB, q *queue.Queue, id string, state job.State, spent int, history ...job.Ending) job.Record {
	t.Helper()
	record := get(t, q, id)
	var endings []job.Ending
	for _, attempt := range record.History {
		endings = append(endings, attempt.Ending)
	}
	if record.State != state || record.AttemptsSpent != spent || !slices.Equal(endings, history) {
		t.Fatalf("job %s is %s with %d spent after %v (%q); want %s with %d spent after %v",
			id, record.State, record.AttemptsSpent, endings, record.Error, state, spent, history)
	}
	return record
}

// tape records values from any goroutine.
type tape[T any] struct {
	mu     sync.Mutex
	values []T
}

func (p *tape[T]) add(value T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.values = append(p.values, value)
}

func (p *tape[T]) all() []T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.values)
}

// handle is a handler that records its argument.
func (p *tape[T]) handle(_ context.Context, value T) error {
	p.add(value)
	return nil
}

// gate is a handler that waits until it is opened or cancelled.
type gate struct {
	tape[int] // the jobs that have reached it
	opened    chan struct{}
}

func newGate() *gate { return &gate{opened: make(chan struct{})} }

func (g *gate) open() { close(g.opened) }

func (g *gate) handle(ctx context.Context, n int) error {
	g.add(n)
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *gate) await(t testing.TB, jobs int) {
	t.Helper()
	local.Eventually(t, strconv.Itoa(jobs)+" jobs start", func() bool { return len(g.all()) >= jobs })
}
