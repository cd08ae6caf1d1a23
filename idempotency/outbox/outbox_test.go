package outbox_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/stintjobs/stint/dev/diff"
	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/runnertest"
)

func TestAJobExistsOnlyIfItsTransactionCommits(t *testing.T) {
	t.Parallel()
	f := setup(t)
	rolledBack, box := f.begin()
	_, err := box.Enqueue(t.Context(), note.New("rolled back"))
	f.check(errors.Join(err, rolledBack.Rollback(t.Context())))
	slow, box := f.begin()
	_, err = box.Enqueue(t.Context(), note.New("slow"))
	f.check(err)
	f.commit(note.New("quick"))

	f.Drain()
	f.want(1, "quick")
	f.later()
	f.want(0, "quick")
	f.check(slow.Commit(t.Context())) // Its row is older than one that has come and gone.
	f.Drain()
	f.want(1, "quick", "slow")
}

func TestFlushStoresTheJobAsItWasGiven(t *testing.T) {
	t.Parallel()
	f := setup(t)
	ctx := trace.ContextWithSpanContext(t.Context(), trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled,
	}))
	j := job.Spec{Kind: "note", Args: []byte("\n \"<\\u0000\xff\"")}.Job().ID(`{"NULL",\}`).
		Priority(-3).Tenant("acme").Attempts(4).Backoff(job.Exponential(time.Second, time.Hour)).At(time.Now().Add(time.Hour))
	tx, box := f.begin()
	ids, err := box.Enqueue(ctx, j)
	f.check(errors.Join(err, tx.Commit(ctx)))
	f.flush()
	_, err = f.Queue().Enqueue(ctx, j.ID("direct"))
	f.check(err)

	got, want := f.Job(ids[0]), f.Job("direct")
	want.ID, want.EnqueuedAt = `{"NULL",\}`, got.EnqueuedAt
	if d := diff.Of(want, got); d != "" || got.TraceParent == "" {
		t.Errorf("the record has the trace %q, and differs from that of a direct enqueue:\n%s", got.TraceParent, d)
	}
}

func TestBadInputWritesNothingAndSparesTheTransaction(t *testing.T) {
	t.Parallel()
	f := setup(t)
	tx, box := f.begin()
	_, err := box.Enqueue(t.Context(), note.New("good"), note.New("bad").Delay(-1))
	if _, ok := errors.AsType[*job.FieldError](err); !ok {
		t.Errorf("a bad job gave %v", err)
	}
	if _, err := box.Queue("no spaces").Enqueue(t.Context(), note.New("good")); err == nil {
		t.Error("a bad queue name was accepted")
	}
	f.check(tx.Commit(t.Context()))
	f.want(0)
}

func TestAMissingTableNamesTheCommand(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.Exec(`DROP TABLE stint_outbox`)
	_, box := f.begin()
	_, enqueueErr := box.Enqueue(t.Context(), note.New("a"))
	_, runErr := f.Runner().Run(t.Context())
	if !errors.Is(enqueueErr, idempotency.ErrNotMigrated) || !errors.Is(runErr, idempotency.ErrNotMigrated) {
		t.Errorf("got %v and %v", enqueueErr, runErr)
	}
}

func TestARelayTakesOnlyTheQueuesOfItsRunner(t *testing.T) {
	t.Parallel()
	f, other := setup(t), runnertest.New(t)
	tx, box := f.begin()
	_, err := box.Queue("unserved").Enqueue(t.Context(), note.New("for nobody"))
	f.check(err)
	ids, err := box.Queue(other.Queue().Name()).Enqueue(t.Context(), note.New("for other"))
	f.check(errors.Join(err, tx.Commit(t.Context())))
	f.Use(runner.Serve(other.Queue()))
	f.Drain()
	if counts := other.Drain(); counts.Waiting != 1 || string(other.Job(ids[0]).Args) != `"for other"` {
		t.Errorf("the other queue has %+v", counts)
	}
	f.want(2)
}

func TestAHarnessServesTheDefaultQueue(t *testing.T) {
	t.Parallel()
	f := setup(t)
	tx, _ := f.begin()
	ids, err := outbox.In(tx).Enqueue(t.Context(), note.New("a"))
	f.check(errors.Join(err, tx.Commit(t.Context())))
	f.flush()
	if state := f.Job(ids[0]).State; state != job.Waiting {
		t.Errorf("the job is %s", state)
	}
	f.Drain()
	f.want(1, "a")
}

func TestRowsThatCannotBeReadStayAndBlockNothing(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.Exec(`INSERT INTO stint_outbox (queue, job_id, job) VALUES ($1, 'a', 'junk'), ($1, 'b', '{}'), ($1, 'c', '{"job": {"kind": "note", "new": 1}}')`,
		f.Queue().Name())
	f.commit(note.New("good"))
	f.Drain()
	f.later()
	f.want(3, "good")
}

func TestRowsOutlastARedisOutage(t *testing.T) {
	t.Parallel()
	f := setup(t)
	full, err := queue.Open(local.OwnRedis(t, "--maxmemory", "1").URL, queue.Config{Name: f.Queue().Name()})
	f.check(err)
	defer full.Close()
	f.commit(note.New("a"))
	if err := outbox.Flush(t.Context(), f.Pool(), full); !errors.Is(err, queue.ErrFull) {
		t.Errorf("got %v, want ErrFull", err)
	}
	f.Drain()
	f.want(1, "a")
}

func TestConcurrentInvocationsShareABacklog(t *testing.T) {
	t.Parallel()
	f := setup(t)
	var jobs []job.Job
	var notes []string
	for i := range 5000 {
		notes = append(notes, fmt.Sprintf("%04d", i))
		if i%500 == 0 {
			notes[i] += strings.Repeat("x", job.MaxArgsBytes-6) // Together they overflow a statement and a script.
		}
		jobs = append(jobs, note.New(notes[i]))
	}
	f.commit(jobs...)
	r := f.Runner()
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if _, err := r.Run(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	f.relayAll()
	f.later()
	f.want(0, notes...)
}

func TestFlushClearsEndedRowsToo(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.commit(note.New("a"), note.New("b"))
	f.Drain()
	f.age(3 * time.Minute)
	f.commit(note.New("c"))
	f.flush()
	f.want(1, "a", "b")
}

func TestARelayPassesOverRowsThatAnotherHolds(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.commit(note.New("held").ID("held"), note.New("free"))
	tx, _ := f.begin()
	_, err := tx.Exec(t.Context(), `SELECT FROM stint_outbox WHERE job_id = 'held' FOR UPDATE`)
	f.check(err)
	f.Drain()
	f.want(2, "free")
	f.check(tx.Rollback(t.Context()))
	f.Drain()
	f.want(2, "free", "held")
}

// BenchmarkRow measures the three things that happen to a row, on 100,000 at a time.
func BenchmarkRow(b *testing.B) {
	const rows = 100_000
	jobs := slices.Repeat([]job.Job{note.New("a")}, rows)
	var write, offer, remove time.Duration
	for b.Loop() {
		f := setup(b)
		relay, err := runner.New(f.Queue(), runner.Config{Budget: time.Minute}, outbox.Relay(f.Pool()))
		f.check(err)
		relayAll := func() time.Duration {
			start := time.Now()
			for f.anyDue() {
				_, err := relay.Run(b.Context())
				f.check(err)
			}
			return time.Since(start)
		}
		start := time.Now()
		f.commit(jobs...)
		write += time.Since(start)
		offer += relayAll()
		f.Drain()
		f.age(3 * time.Minute)
		remove += relayAll()
		if f.rows() != 0 || len(f.notes) != rows {
			b.Fatalf("%d rows are left and %d jobs ran", f.rows(), len(f.notes))
		}
	}
	for unit, took := range map[string]time.Duration{"written/s": write, "offered/s": offer, "cleared/s": remove} {
		b.ReportMetric(float64(b.N*rows)/took.Seconds(), unit)
	}
}
