package systemtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

const mebibyte = 1 << 20

// allocated counts what the whole process allocates, so the tests that call it are not parallel.
func allocated(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// repeated is input that would take far too long to read to its end.
type repeated struct {
	text string
	read int
}

func (r *repeated) Read(p []byte) (int, error) {
	if r.read > 1<<30 {
		return 0, io.EOF
	}
	for i := range p {
		p[i] = r.text[(r.read+i)%len(r.text)]
	}
	r.read += len(p)
	return len(p), nil
}

func TestAJobPastALimitIsRefusedWithoutBeingCopied(t *testing.T) {
	s := newSite(t, openQueue(t, local.RedisURL(t), queue.Config{Name: local.QueueName(t)}), newLedger(t))
	tx, err := s.ledger.Pool().Begin(t.Context())
	check(t, err)
	defer tx.Rollback(t.Context())

	small, huge := plain.New(work{}), strings.Repeat("x", 8*mebibyte)
	sized := func(bytes int) job.Job { return job.Kind[string]("plain").New(huge[:bytes-len(`""`)]) }
	for name, c := range map[string]struct {
		job   job.Job
		limit string
	}{
		"arguments a byte over": {sized(mebibyte + 1), "1 MiB"},
		"huge arguments":        {sized(len(huge)), "1 MiB"},
		"an id a byte over":     {small.ID(huge[:257]), "256"},
		"a huge id":             {small.ID(huge), "256"},
		"a huge kind":           {job.Kind[work](huge).New(work{}), "256"},
		"a huge tenant":         {small.Tenant(huge), "256"},
		"a huge debounce key":   {small.Debounce(huge, 0), "256"},
		"a huge throttle key":   {small.Throttle(huge, time.Second), "256"},
		"a delay just over":     {small.Delay(job.MaxDelay + 1), "10 years"},
		"the longest delay":     {small.Delay(math.MaxInt64), "10 years"},
		"a far time":            {small.At(time.Now().AddDate(5000, 0, 0)), "10 years"},
	} {
		var direct, inTx error
		bytes := allocated(func() {
			_, direct = s.queue.Enqueue(t.Context(), small, c.job)
			_, inTx = outbox.In(tx).Enqueue(t.Context(), small, c.job)
		})
		for _, err := range []error{direct, inTx} {
			if _, ok := errors.AsType[*job.FieldError](err); !ok || !strings.Contains(err.Error(), c.limit) || bytes > mebibyte/2 {
				t.Errorf("%s: got %.200v after allocating %d bytes, want an error that names %q", name, err, bytes, c.limit)
			}
		}
	}
	check(t, tx.Commit(t.Context()))
	equal(t, "outbox rows", s.outboxRows(), 0)
	equal(t, "counts", s.stats().Counts, queue.Counts{})

	s.enqueue(sized(mebibyte), small.ID(huge[:256]), small.Delay(job.MaxDelay))
	equal(t, "counts of jobs at the limits", s.stats().Counts, queue.Counts{Waiting: 2, Delayed: 1})
}

func TestARequestPastALimitIsRefusedUnread(t *testing.T) {
	s := newSite(t, openQueue(t, local.RedisURL(t), queue.Config{Name: local.QueueName(t)}), newLedger(t))
	api := newAPI(t, s.runner, s.ledger, quiet)
	for name, c := range map[string]struct {
		start, middle string
		bytes         int64
		end, limit    string
	}{
		"an endless string":    {`{"kind":"plain","args":{"name":"`, "x", math.MaxInt64, "", "5 MiB"},
		"an endless array":     {`[`, `{"kind":"plain"},`, math.MaxInt64, "", "5 MiB"},
		"1,001 jobs":           {`[`, `{"kind":"plain"},`, 17 * 1000, `{"kind":"plain"}]`, "1,000"},
		"a million small ones": {`[`, `{},`, 3 * 1_000_000, `{}]`, "1,000"},
		"large arguments":      {`{"kind":"plain","args":{"name":"`, "x", 4 * mebibyte, `"}}`, "1 MiB"},
		"a long id":            {`{"kind":"plain","id":"`, "x", 4 * mebibyte, `"}`, "256"},
		"a long delay":         {`{"kind":"plain","delay":"`, "9", 6, `h"}`, "10 years"},
	} {
		middle := &repeated{text: c.middle}
		body := io.MultiReader(strings.NewReader(c.start), io.LimitReader(middle, c.bytes), strings.NewReader(c.end))
		var status int
		var answer string
		bytes := allocated(func() {
			w := request(api, http.MethodPost, "/v1/queues/"+s.queue.Name()+"/jobs", token, body)
			status, answer = w.Code, w.Body.String()
		})
		if status/100 != 4 || !strings.Contains(answer, c.limit) || len(answer) > 1000 || middle.read > 6*mebibyte || bytes > 64*mebibyte {
			t.Errorf("%s: %d %.200s after reading %d bytes and allocating %d, want a refusal that names %q", name, status, answer, middle.read, bytes, c.limit)
		}
	}
	equal(t, "counts", s.stats().Counts, queue.Counts{})
}

func TestALinePastALimitIsRefusedUnderACapOnMemory(t *testing.T) {
	t.Parallel()
	cli, q := buildCLI(t), openQueue(t, local.RedisURL(t), queue.Config{Name: local.QueueName(t)})
	const good = `{"kind":"plain"}` + "\n"
	for _, c := range []struct{ start, limit string }{
		{good + `{"kind":"plain","args":"`, "MiB"},
		{good + `{"kind":"plain","args":"` + strings.Repeat("x", mebibyte) + "\"}\n", "1 MiB"},
		{good + `{"kind":"plain","id":"` + strings.Repeat("x", 257) + "\"}\n", "256"},
		{good + `{"kind":"plain","delay":"999999h"}` + "\n", "10 years"},
	} {
		endless := &repeated{text: "x"}
		cmd := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -d 262144 && exec "$0" enqueue -`, cli)
		cmd.Env = []string{"GOMAXPROCS=2", "STINT_REDIS_URL=" + local.RedisURL(t), "STINT_QUEUE=" + q.Name()}
		cmd.Stdin = io.MultiReader(strings.NewReader(c.start), endless)
		out, err := cmd.CombinedOutput()
		const badInput = 2
		if cmd.ProcessState.ExitCode() != badInput || !strings.Contains(string(out), c.limit) || len(out) > 1000 || endless.read > 16*mebibyte {
			t.Errorf("%v after reading %d bytes: %.300s\nwant a refusal that names %q", err, endless.read, out, c.limit)
		}
	}
	stats, err := q.Stats(t.Context())
	check(t, err)
	equal(t, "counts", stats.Counts, queue.Counts{})
}

func TestResultsErrorsAndHistoriesAreBounded(t *testing.T) {
	t.Parallel()
	s := newSite(t, openQueue(t, local.RedisURL(t), queue.Config{Name: local.QueueName(t)}), newLedger(t))
	wordy := job.Kind[work]("wordy")
	s.deploy(runner.Handle(wordy, func(context.Context, work) error { return job.RetryAfter(0, errors.New(strings.Repeat("x", mebibyte))) }))
	s.enqueue(named(wordy, "wordy").Attempts(25), plain.New(work{Name: strings.Repeat("x", job.MaxResultBytes)}).ID("large"))
	s.finish()

	failed := s.expect("wordy", job.Failed)
	equal(t, "attempts, history and error", []int{failed.AttemptsSpent, len(failed.History), len(failed.Error)}, []int{25, 20, 1024})
	if large := s.expect("large", job.Failed); !strings.Contains(large.Error, "256 KiB") || large.Result != nil {
		t.Errorf("a result over the limit left %d bytes and the error %q", len(large.Result), large.Error)
	}
}

// Upstash refuses a larger request. Here Redis does, since a script's request is one argument.
func TestNoRequestIsOverTenMegabytes(t *testing.T) {
	t.Parallel()
	const parents, children = 4, 7
	s := newSite(t, openQueue(t, local.OwnRedis(t, "--proto-max-bulk-len", "10000000").URL, queue.Config{}), newLedger(t))
	large := func(name string) (jobs []job.Job) {
		for n := range children {
			jobs = append(jobs, plain.New(work{Name: fmt.Sprint(name, " ", n), Padding: strings.Repeat("x", 1_000_000)}))
		}
		return jobs
	}
	s.enqueue(append(large("first"), large("second")...)...)
	equal(t, "completed", s.run().Completed, 2*children)

	// The pages end together, so that one exchange could settle several.
	heavy := job.Kind[work]("heavy")
	var pages sync.WaitGroup
	var begun sync.Map
	pages.Add(parents)
	s.deploy(fanout.From(heavy, fanout.Slice(func(_ context.Context, w work) ([]job.Job, error) {
		jobs := large(w.Name)
		if _, again := begun.LoadOrStore(w.Name, true); !again {
			pages.Done()
		}
		pages.Wait()
		return jobs, nil
	}), nil))
	for n := range parents {
		s.enqueue(named(heavy, fmt.Sprint("parent ", n)))
	}
	if report := s.run(); report.Completed != parents*(children+1) {
		t.Fatalf("want every parent and child completed, got %+v\nleaving %+v", report, s.stats())
	}
}
