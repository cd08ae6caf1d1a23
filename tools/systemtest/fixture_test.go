package systemtest

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/internal/upgrade"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// A fixture is what the release that introduced a format stored. Every later release must read it,
// so a failure here calls for a migration, never for a new fixture.
type fixture struct {
	dir string
	// queueRow is the row that has the queue's clock, which is set before any migration.
	queueRow string
}

var (
	format1 = fixture{"testdata/format1", "queue"}
	format2 = fixture{"testdata/format2", "Queue"}
)

const fixtureQueue = "fixture"

func (f fixture) redis() string    { return f.dir + "/redis.txt" }
func (f fixture) postgres() string { return f.dir + "/postgres.sql" }
func (f fixture) seen() string     { return f.dir + "/seen.json" }

// seen is how the stored data looked through the API, and what the receiver had been sent.
type seen struct {
	Stats    queue.Stats          `json:"stats"`
	Jobs     []job.Record         `json:"jobs"`
	Effects  []idempotency.Effect `json:"effects"`
	Receiver *receiver            `json:"receiver"`
}

func (s *site) see() seen {
	all := seen{Stats: s.stats(), Receiver: s.receiver}
	for _, state := range job.States() {
		for _, listed := range s.list(state) {
			all.Jobs = append(all.Jobs, s.expect(listed.ID, state))
		}
	}
	page, err := s.ledger.Effects(s.t.Context(), idempotency.Query{})
	check(s.t, err)
	all.Effects = page.Effects
	return all
}

var (
	fixtureBatch    = items{Name: "batch", Count: 12, Slow: 8}
	fixtureSchedule = runner.Schedule{Name: "daily", Job: plain.New(work{Name: "daily"}), Every: 24 * time.Hour}
)

func TestTheFixtureOfFormat1(t *testing.T) {
	t.Parallel()
	format1.check(t)
}

func TestTheFixtureOfFormat2(t *testing.T) {
	t.Parallel()
	if *rewriteFixture {
		writeFixture(t, format2)
	}
	format2.check(t)
}

// check upgrades the fixture through a client that has these hooks, and finishes its work.
func (f fixture) check(t *testing.T, hooks ...redis.Hook) {
	url := local.OwnRedis(t).URL
	s, want := f.load(t, url)
	upgrader := (*store.Queue)(openQueue(t, url, queue.Config{Name: fixtureQueue}))
	for _, hook := range hooks {
		upgrader.Client().AddHook(hook)
	}
	check(t, upgrade.Run(t.Context(), upgrader))
	expectNothingOld(t, s.queue)
	s.deploy(outbox.Relay(s.ledger.Pool()), fixtureSchedule)

	// A later release may show more than the fixture's did, but nothing less.
	var was, is any
	got := s.see()
	got.Stats.Now = want.Stats.Now
	for i := range min(len(got.Effects), len(want.Effects)) { // loading has shifted their times
		e, old := &got.Effects[i], want.Effects[i]
		e.StartedAt, e.SettledAt, e.GoneAt = old.StartedAt, old.SettledAt, old.GoneAt
	}
	now, err := json.Marshal(got)
	check(t, err)
	check(t, json.Unmarshal(now, &is))
	check(t, json.Unmarshal([]byte(readFile(t, f.seen())), &was))
	equal(t, "the fixture", onlyAsIn(is, was), was)
	for _, state := range job.States() {
		if want.Stats.Counts.Of(state) == 0 {
			t.Errorf("the fixture has no job that is %s", state)
		}
	}

	// Ids and keys hold as they did.
	equal(t, "a taken id whose job is gone", s.enqueue(named(plain, "dropped"))[0].Duplicate, true)
	equal(t, "a throttled key", s.enqueue(plain.New(work{Name: "too soon"}).Throttle("key", time.Hour))[0].ID, "throttled")
	s.enqueue(named(plain, "newer").Debounce("key", time.Minute))
	s.expect("debounced", job.Cancelled)
	// A second job for each effect that is done must find it so.
	s.enqueue(entry.New(work{Name: "entered"}), charge.New(work{Name: "charged"}), mail.New(work{Name: "mailed"}))

	s.skip(5 * time.Minute)
	equal(t, "jobs recovered from the dead lock", s.run().Recovered, 1)
	s.expect("limited 2", job.Waiting)
	equal(t, "effects in doubt", s.inDoubt(), 1)
	s.resolve("in doubt")
	check(t, s.queue.Retry(t.Context(), "failed"))
	s.skip(24 * time.Hour)
	s.finish()

	once := map[string]int{}
	for _, name := range append(fixtureBatch.effects(),
		"dropped", "entered", "charged", "mailed", "in doubt", "failed", "retrying", "delayed", "throttled", "newer",
		"limited 1", "limited 2", "interrupted", "urgent", "tenant a", "tenant b", "offered", "unoffered", "daily") {
		once[name] = 1
	}
	equal(t, "effects", s.receiver.all(t, s.ledger), once)
	equal(t, "failed jobs and effects in doubt", s.stats().Counts.Failed+s.inDoubt(), 0)
}

// onlyAsIn drops, at any depth, the fields of some JSON that the model lacks.
func onlyAsIn(value, model any) any {
	switch value := value.(type) {
	case map[string]any:
		fields, _ := model.(map[string]any)
		for name := range value {
			if inner, ok := fields[name]; ok {
				value[name] = onlyAsIn(value[name], inner)
			} else {
				delete(value, name)
			}
		}
	case []any:
		elements, _ := model.([]any)
		for i := range min(len(value), len(elements)) {
			value[i] = onlyAsIn(value[i], elements[i])
		}
	}
	return value
}

// These two run before any migration.
const (
	setClock = `
		local root, time = cmsgpack.unpack(redis.call('HGET', KEYS[1], ARGV[2])), redis.call('TIME')
		root.skew = ARGV[1] - time[1] * 1000 - math.floor(time[2] / 1000)
		return redis.call('HSET', KEYS[1], ARGV[2], cmsgpack.pack(root))`
	shiftRows = `
		WITH since AS (SELECT make_interval(secs => extract(epoch FROM now() - $1::timestamptz)) AS d),
		outbox AS (UPDATE stint_outbox SET created_at = created_at + d, next_offer_at = next_offer_at + d FROM since)
		UPDATE stint_effects SET started_at = started_at + d, lease_until = lease_until + d, gone_at = gone_at + d,
			doubt_at = doubt_at + d, settled_at = settled_at + d FROM since`
)

// load makes it the moment at which the fixture was taken, however long ago that is.
func (f fixture) load(t *testing.T, redisURL string) (*site, seen) {
	var was seen
	check(t, json.Unmarshal([]byte(readFile(t, f.seen())), &was))
	ctx, takenAt := t.Context(), was.Stats.Now
	ledger := openLedger(t, local.DatabaseURL(t))
	check(t, execSQL(ctx, ledger, readFile(t, f.postgres())))
	q := openQueue(t, redisURL, queue.Config{Name: fixtureQueue})
	client := (*store.Queue)(q).Client()
	for line := range strings.Lines(readFile(t, f.redis())) {
		var command []any
		for _, word := range unquoteAll(t, strings.TrimSpace(line)) {
			command = append(command, word)
		}
		check(t, client.Do(ctx, command...).Err())
	}
	check(t, execSQL(ctx, ledger, shiftRows, takenAt))
	check(t, client.Eval(ctx, setClock, []string{"stint:{fixture}:rows"}, takenAt.UnixMilli(), f.queueRow).Err())
	check(t, ledger.Migrate(ctx))
	s := newSite(t, q, ledger)
	s.receiver = was.Receiver
	return s, was
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	check(t, err)
	return string(content)
}
