package systemtest

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proxy"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/operators/dashboard"
	"github.com/stintjobs/stint/operators/doctor"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/settings"
)

// transcript is all that stint has said.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (tr *transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.Write(p)
}

func (tr *transcript) note(values ...any) { fmt.Fprintf(tr, "%+v\n", values) }

func TestNoSecretIsShown(t *testing.T) {
	t.Parallel()
	const right, wrong = "right-" + secret, "wrong-" + secret
	redisServer, postgres := local.OwnRedis(t, "--requirepass", right), local.OwnPostgres(t)
	admin := openLedger(t, migrate(t, postgres.URL))
	check(t, execSQL(t.Context(), admin, `ALTER ROLE postgres PASSWORD '`+right+`';
		DO $$ BEGIN EXECUTE format('COPY (SELECT %L) TO %L', 'host all all 127.0.0.1/32 scram-sha-256', current_setting('hba_file')); END $$`))
	check(t, postgres.Restart(t.Context(), local.Clean))
	down := proxy.For(t, redisServer.URL)
	down.Refuse()

	redisURL := func(password, addr string) string { return "redis://:" + password + "@" + addr }
	databaseURL := func(password, addr string) string {
		return "postgres://postgres:" + password + "@" + addr + "/postgres?sslmode=disable"
	}
	goodRedis, goodDatabase := redisURL(right, redisServer.Addr), databaseURL(right, postgres.Addr)
	cli := buildCLI(t)
	for name, c := range map[string]struct{ redis, database, cause string }{
		"all is well":          {goodRedis, goodDatabase, `"completed":2`},
		"both are down":        {redisURL(right, down.Addr) + "?max_retries=-1", databaseURL(right, down.Addr), "connection refused"},
		"Postgres is down":     {goodRedis, databaseURL(right, down.Addr) + "&password=" + right, "connection refused"},
		"Redis's is wrong":     {redisURL(wrong, redisServer.Addr), goodDatabase, "WRONGPASS"},
		"Postgres's is wrong":  {goodRedis, databaseURL(wrong, postgres.Addr), "password authentication failed"},
		"Redis is no cluster":  {"redis+cluster://:" + right + "@" + redisServer.Addr + "?max_redirects=-1", goodDatabase, "cluster support disabled"},
		"Redis is no sentinel": {goodRedis + "?max_retries=-1&master_name=main&password=" + right, goodDatabase, "sentinel"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var said transcript
			// An invocation is woken at an address that refuses it, whose URL has a secret too.
			env := settings.Settings{
				RedisURL: c.redis, DatabaseURL: c.database, QueueName: local.QueueName(t), Token: token,
				WakeTarget: "http://" + down.Addr + "/?key=" + secret,
			}
			useEverything(t, env, &said)
			for _, args := range [][]string{{"stats"}, {"doctor"}, {"migrate"}, {"enqueue", "plain"}, {"effects", "list"}, {"--help"}} {
				cmd := exec.CommandContext(t.Context(), cli, args...)
				cmd.Env = []string{"STINT_REDIS_URL=" + c.redis, "STINT_DATABASE_URL=" + c.database, "STINT_QUEUE=" + env.QueueName, "STINT_TOKEN=" + token}
				cmd.Stdout, cmd.Stderr = &said, &said
				said.note(cmd.Run())
			}

			for line := range strings.Lines(said.text.String()) {
				if strings.Contains(line, secret) {
					t.Errorf("a secret is shown: %.500s", line)
				}
			}
			if !strings.Contains(said.text.String(), c.cause) {
				t.Errorf("nothing said %q:\n%.3000s", c.cause, &said.text)
			}
		})
	}
}

// useEverything goes through the Go API, the HTTP API and the dashboard, whatever fails.
func useEverything(t *testing.T, env settings.Settings, said *transcript) {
	ctx := t.Context()
	logger := slog.New(slog.NewJSONHandler(said, &slog.HandlerOptions{Level: slog.LevelDebug}))
	config := env.Queue()
	config.Logger = logger
	q, ledger := openQueue(t, env.RedisURL, config), openLedger(t, env.DatabaseURL)
	r, err := runner.New(q, runner.Config{Budget: 20 * time.Second, Linger: -1, Logger: logger}, handlers(newReceiver(), ledger), outbox.Relay(ledger.Pool()))
	check(t, err)
	api := newAPI(t, r, ledger, logger)
	pages, err := dashboard.New(dashboard.Config{Queues: r.Queues(), Ledger: ledger, Token: token})
	check(t, err)
	visit := func(server http.Handler, path, bearer string) {
		page, err := httputil.DumpResponse(request(server, http.MethodGet, path, bearer, nil).Result(), true)
		said.note(string(page), err)
	}

	said.note(q.Enqueue(ctx, named(plain, "plain"), charge.New(work{Name: q.Name()}).ID("charge")))
	visit(api, "/v1/run", token)
	said.note(r.Run(ctx))
	said.note(q.List(ctx, queue.Filter{State: job.Delayed}, queue.Paging{}))
	said.note(ledger.Migrate(ctx), outbox.Flush(ctx, ledger.Pool(), q), sendMail(ctx, newReceiver(), ledger, work{Name: q.Name()}))
	said.note(doctor.Check(ctx, r.Queues(), ledger))
	for _, path := range []string{"/metrics", "/v1/queues", "/v1/queues/" + q.Name() + "/jobs/charge", "/v1/effects"} {
		visit(api, path, token)
	}
	for _, path := range []string{"/", "/invocations", "/jobs?state=delayed", "/job?id=charge", "/failures", "/schedules", "/effects"} {
		visit(pages, path, token)
	}
	visit(api, "/v1/queues", "wrong-"+token)
	visit(pages, "/", "wrong-"+token)
}

// These passwords were pasted without escaping. Nothing is dialled.
func TestAMisreadURLShowsNoPartOfItsPassword(t *testing.T) {
	t.Parallel()
	for _, start := range []string{"a/", "1/", "a?", "1?", "a#", "1#", "a@", "a%", "a ", "a:", "a&", "a,", "a@b/"} {
		password := start + secret
		for _, url := range []string{
			"redis://:" + password + "@127.0.0.1:1",
			"rediss+cluster://app:" + password + "@127.0.0.1:1",
			"redis://127.0.0.1:1?master_name=main&password=" + password,
			"redis://127.0.0.1:1?password=" + password,
			"app:" + password + "@127.0.0.1:1",
		} {
			client, err := queue.Connect(url)
			if shown := fmt.Sprint(err); strings.Contains(shown, secret) {
				t.Errorf("%s: %s", url, shown)
			}
			if err == nil {
				check(t, client.Close())
			}
		}
		for _, url := range []string{
			"postgres://app:" + password + "@127.0.0.1:1/app",
			"mysql://app:" + password + "@127.0.0.1:1/app",
		} {
			ledger, err := idempotency.Open(t.Context(), url)
			shown := fmt.Sprint(err)
			if err == nil {
				// A failed connection names these.
				c := ledger.Pool().Config().ConnConfig
				shown = fmt.Sprintf("host=%s user=%s database=%s", c.Host, c.User, c.Database)
				ledger.Close()
			}
			if strings.Contains(shown, secret) {
				t.Errorf("%s: %s", url, shown)
			}
		}
	}
}

func TestAURLCannotCrashTheProgram(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"route_by_latency", "route_randomly", "replica_only"} {
		func() {
			defer func() {
				if p := recover(); p != nil {
					t.Errorf("%s: panic: %v", option, p)
				}
			}()
			if _, err := queue.Connect("redis://127.0.0.1:1?master_name=main&" + option + "=true"); err == nil {
				t.Errorf("%s, which sends commands to replicas, was accepted", option)
			}
		}()
	}
}
