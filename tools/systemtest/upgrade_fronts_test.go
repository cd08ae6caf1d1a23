package systemtest

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/internal/upgrade"
	"github.com/stintjobs/stint/operators/dashboard"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// expectNothingOld checks that a queue has no key and no row of format 1, and nothing of the conversion's own.
func expectNothingOld(t *testing.T, q *queue.Queue) {
	t.Helper()
	client := (*store.Queue)(q).Client()
	keys, err := client.Exists(t.Context(), upgrade.OldKeys(q.Name())...).Result()
	check(t, err)
	rows, err := client.HGetAll(t.Context(), store.Keys(q.Name())[0]).Result()
	check(t, err)
	equal(t, "old keys", keys, 0)
	equal(t, "the row format", rows["format"], "\x81\xa7version\x02")
	for name, row := range rows {
		isThrottle := strings.HasPrefix(name, "throttle:") && strings.Contains(row, "\xa5timed") && !strings.Contains(row, "\xa5timer")
		if name[0] >= 'a' && name != "format" && !isThrottle {
			t.Fatalf("the old row %q is left: %q", name, row)
		}
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in:\n%.2000s", part, text)
		}
	}
}

// stintOn returns a function that runs the CLI with only a Redis, and checks its exit code.
func stintOn(t *testing.T, redisURL, name string) func(code int, args ...string) string {
	cli := buildCLI(t)
	return func(code int, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), cli, args...)
		cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "STINT_") })
		cmd.Env = append(cmd.Env, "STINT_REDIS_URL="+redisURL, "STINT_QUEUE="+name)
		out, _ := cmd.CombinedOutput()
		if got := cmd.ProcessState.ExitCode(); got != code {
			t.Fatalf("stint %q: exit %d, want %d\n%s", args, got, code, out)
		}
		return string(out)
	}
}

func TestBeforeTheUpgradeEveryFrontEnqueuesAndSaysWhyItCannotList(t *testing.T) {
	t.Parallel()
	url := local.OwnRedis(t).URL
	stint := stintOn(t, url, fixtureQueue)
	s, _ := format1.load(t, url)
	s.deploy(outbox.Relay(s.ledger.Pool()))
	api := newAPI(t, s.runner, s.ledger, quiet)
	const why, cure = "has not been upgraded yet", "stint migrate"

	contains(t, stint(5, "stats"), why, cure)
	contains(t, stint(5, "jobs", "list"), why, cure)
	contains(t, stint(0, "doctor"), "warn", why, cure)
	stats := request(api, http.MethodGet, "/v1/queues/fixture", token, nil)
	equal(t, "status and Retry-After", []any{stats.Code, stats.Header().Get("Retry-After")}, []any{http.StatusServiceUnavailable, "1"})
	contains(t, stats.Body.String(), why, cure)
	contains(t, overview(t, s.queue), "waiting for its upgrade", why, cure)

	stint(0, "enqueue", "plain", `{"name": "by the CLI"}`)
	body, err := json.Marshal(named(plain, "by the API"))
	check(t, err)
	equal(t, "status", request(api, http.MethodPost, "/v1/queues/fixture/jobs", token, strings.NewReader(string(body))).Code, http.StatusAccepted)
	s.enqueueByOutbox(named(plain, "superseded").Debounce("box", 0), named(plain, "by the outbox").Debounce("box", 0))
	check(t, outbox.Flush(t.Context(), s.ledger.Pool(), s.queue))
	equal(t, "an old job's id is taken", s.enqueue(named(plain, "urgent"))[0].Duplicate, true)
	if _, err := s.queue.Get(t.Context(), "urgent"); !errors.Is(err, queue.ErrOlderFormat) {
		t.Fatalf("something has started the upgrade: %v", err)
	}

	contains(t, stint(0, "migrate"), `Upgraded queue "fixture" to format 2`)
	contains(t, stint(0, "migrate"), "needs no upgrade")
	expectNothingOld(t, s.queue)
	s.skip(time.Minute)
	s.run()
	s.expectOnce("by the CLI", "by the API", "by the outbox", "urgent")
	s.expect("superseded", job.Cancelled)
}

// overview signs in to a dashboard, and returns its first page.
func overview(t *testing.T, q *queue.Queue) string {
	handler, err := dashboard.New(dashboard.Config{Queues: []*queue.Queue{q}, Token: token})
	check(t, err)
	signIn, signedIn := httptest.NewRequest(http.MethodPost, "/sign-in", strings.NewReader("token="+token)), httptest.NewRecorder()
	signIn.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	handler.ServeHTTP(signedIn, signIn)
	get, page := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	get.Header.Set("Cookie", signedIn.Header().Get("Set-Cookie"))
	handler.ServeHTTP(page, get)
	equal(t, "the dashboard's status", page.Code, http.StatusServiceUnavailable)
	return page.Body.String()
}

func TestAnInvocationUpgradesTheQueueAndGoesOnToRunIt(t *testing.T) {
	t.Parallel()
	s, _ := format1.load(t, local.OwnRedis(t).URL)
	s.deploy(outbox.Relay(s.ledger.Pool()), fixtureSchedule)
	equal(t, "jobs recovered from the dead lock", s.run().Recovered, 1)
	expectNothingOld(t, s.queue)
	s.expectOnce("urgent", "tenant a", "tenant b")
	record, err := s.queue.Get(t.Context(), "interrupted")
	check(t, err)
	equal(t, "the interrupted job's first ending", record.History[0].Ending, job.EndKilled)
}
