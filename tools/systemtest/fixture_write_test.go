package systemtest

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/internal/crash"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

var rewriteFixture = flag.Bool("rewrite-fixture", false, "replace the fixture of the present format; only while no release has written that format")

// The fixture is made in the past, so that its test shows at once that age does not matter.
const fixtureAge = 3 * 365 * 24 * time.Hour

func writeFixture(t *testing.T, f fixture) {
	if f.dir != fmt.Sprint("testdata/format", store.Format) {
		t.Fatalf("%s is an earlier release's, and must stay as it is", f.dir)
	}
	url := local.OwnRedis(t).URL
	forgetful := newSite(t, openQueue(t, url, queue.Config{Name: fixtureQueue, Retention: queue.Retention{Completed: queue.KeepNone}}), newLedger(t))
	check(t, (*store.Queue)(forgetful.queue).Skip(t.Context(), -fixtureAge))
	forgetful.enqueue(named(plain, "dropped"))
	forgetful.run()

	s := *forgetful
	s.queue = openQueue(t, url, queue.Config{Name: fixtureQueue})
	s.deploy(fixtureSchedule)
	stageFixture(&s)

	all := s.see()
	s.age(fixtureAge)
	text, err := json.MarshalIndent(all, "", "\t")
	check(t, err)
	check(t, os.MkdirAll(f.dir, 0o755))
	for name, content := range map[string]string{f.seen(): string(text) + "\n", f.redis(): dumpRedis(&s), f.postgres(): dumpPostgres(&s)} {
		check(t, os.WriteFile(name, []byte(content), 0o644))
	}
}

func stageFixture(s *site) {
	ctx := s.t.Context()
	check(s.t, s.queue.SetLimit(ctx, queue.OfTenant("limited"), queue.Limit{Rate: 1, Per: time.Hour}))
	s.enqueue(
		named(entry, "entered"), named(charge, "charged"), named(mail, "mailed"),
		mail.New(work{Name: "in doubt", Fails: 1}).ID("in doubt"),
		plain.New(work{Name: "failed", Fails: 1}).ID("failed").Attempts(1),
		plain.New(work{Name: "retrying", Fails: 1}).ID("retrying").Attempts(5).Backoff(job.Fixed(time.Hour)),
		named(plain, "delayed").Delay(time.Hour), named(plain, "cancelled"),
		named(plain, "debounced").Debounce("key", time.Hour), named(plain, "throttled").Throttle("key", time.Hour),
		named(plain, "limited 1").Tenant("limited"), named(plain, "limited 2").Tenant("limited"),
		batch.New(fixtureBatch).ID("batch"))
	check(s.t, s.queue.Cancel(ctx, "cancelled"))
	s.run()
	if children := s.expect("batch", job.WaitingChildren).Children; children.Completed == 0 || children.AllMade {
		s.t.Fatalf("the fan-out is not half done: %+v", children)
	}

	s.enqueue(named(charge, "interrupted"))
	s.die(crash.AfterEffect)
	s.enqueue(named(plain, "urgent").Priority(7), named(plain, "tenant a").Tenant("a"), named(plain, "tenant b").Tenant("b"))
	s.enqueueByOutbox(named(plain, "offered"))
	check(s.t, outbox.Flush(ctx, s.ledger.Pool(), s.queue))
	s.enqueueByOutbox(named(plain, "unoffered").Delay(time.Minute))

	// Now nothing that the test compares depends on how fast it runs: the lock and the lease have ended.
	s.skip(30 * time.Second)
}

// dumpRedis writes plain commands, which any version loads.
func dumpRedis(s *site) string {
	ctx, client := s.t.Context(), (*store.Queue)(s.queue).Client()
	var text strings.Builder
	command := func(words ...string) {
		for i, word := range words {
			words[i] = strconv.QuoteToASCII(word)
		}
		fmt.Fprintln(&text, strings.Join(words, " "))
	}
	keys, err := client.Keys(ctx, "*").Result()
	check(s.t, err)
	for _, key := range slices.Sorted(slices.Values(keys)) {
		switch sort := client.Type(ctx, key).Val(); sort {
		case "hash":
			fields := client.HGetAll(ctx, key).Val()
			for _, field := range slices.Sorted(maps.Keys(fields)) {
				command("HSET", key, field, fields[field])
			}
		case "zset":
			for _, z := range client.ZRangeWithScores(ctx, key, 0, -1).Val() {
				command("ZADD", key, strconv.FormatFloat(z.Score, 'f', -1, 64), z.Member.(string))
			}
		case "list":
			for _, element := range client.LRange(ctx, key, 0, -1).Val() {
				command("RPUSH", key, element)
			}
		default:
			s.t.Fatalf("%s is a %s", key, sort)
		}
	}
	return text.String()
}

// dumpPostgres holds its own copy of the schema, so that later migrations start from it.
func dumpPostgres(s *site) string {
	var text strings.Builder
	migrations, _ := filepath.Glob("../../idempotency/migrations/*.sql") // the pattern is valid
	for _, name := range migrations {
		fmt.Fprintln(&text, readFile(s.t, name))
	}
	fmt.Fprintln(&text, "CREATE TABLE stint_migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());")
	fmt.Fprintln(&text, appSchema+";")
	for _, table := range []string{"stint_migrations", "stint_effects", "stint_outbox", "entries"} {
		rows, _ := s.ledger.Pool().Query(s.t.Context(), "SELECT row_to_json(t)::text FROM "+table+" AS t ORDER BY 1")
		objects, err := pgx.CollectRows(rows, pgx.RowTo[string])
		check(s.t, err)
		for _, object := range objects {
			fmt.Fprintf(&text, "INSERT INTO %[1]s OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::%[1]s, $row$%s$row$);\n", table, object)
		}
	}
	fmt.Fprintln(&text, "SELECT setval(pg_get_serial_sequence('stint_outbox', 'seq'), max(seq)) FROM stint_outbox;")
	return text.String()
}
