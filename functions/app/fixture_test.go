//go:build all

package app_test

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/devstack"
	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/emulator"
	"github.com/stintjobs/stint/dev/local/proc"
	"github.com/stintjobs/stint/functions/jobs"
	"github.com/stintjobs/stint/runner/awslambda"
	"github.com/stintjobs/stint/runner/queue"
)

// bin is removed when nothing refers to it any more, or the process ends.
var bin *proc.Dir

func TestMain(m *testing.M) {
	bin = must(proc.NewDir("functions"))
	if err := devstack.Build(context.Background(), bin.Path); err != nil {
		log.Panic(err)
	}
	local.Main(m)
}

func binary(name string) string { return filepath.Join(bin.Path, name, "bootstrap") }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var webhook = jobs.Webhook.New(jobs.Delivery{Payload: json.RawMessage(`{}`)})

// world is a queue of the test's own and a webhook receiver, with the settings that lead to them.
// It has no Postgres.
type world struct {
	name string
	env  []string
}

func newWorld(t testing.TB, onWebhook http.HandlerFunc) world {
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // until then, the server does not notice a client that hangs up
		onWebhook(w, r)
	}))
	t.Cleanup(receiver.Close)
	name := local.QueueName(t)
	return world{name, []string{"STINT_REDIS_URL=" + local.RedisURL(t), "STINT_QUEUE=" + name, "STINT_WEBHOOK_URL=" + receiver.URL}}
}

func (w world) queue(t testing.TB, config queue.Config) *queue.Queue {
	config.Name = w.name
	q := must(queue.Open(local.RedisURL(t), config))
	t.Cleanup(func() { _ = q.Close() })
	return q
}

// deploy runs the cron function with waking on and no tick. It returns a queue that wakes it through the AWS SDK.
func (w world) deploy(t testing.TB, onEnd func(devstack.Invocation), env ...string) (*devstack.Fleet, *queue.Queue) {
	function := emulator.Function{Binary: binary("cron"), Timeout: time.Minute, Env: append(append(env, "STINT_WAKE_TARGET=cron"), w.env...)}
	fleet := must(devstack.StartFleet(t.Context(), function, 2, onEnd))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("wakes: %q\n%s", fleet.Wakes(), fleet.Logs())
		}
		fleet.Stop()
	})
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL_LAMBDA": fleet.URL, "AWS_REGION": "us-east-1",
		"AWS_ACCESS_KEY_ID": "local", "AWS_SECRET_ACCESS_KEY": "local", "AWS_SESSION_TOKEN": "", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	return fleet, w.queue(t, queue.Config{Waker: awslambda.Waker("cron")})
}

func waitForCompleted(t testing.TB, q *queue.Queue, n int) {
	t.Helper()
	local.Eventually(t, "the jobs to complete", func() bool { return must(q.Stats(t.Context())).Counts.Completed == n })
}
