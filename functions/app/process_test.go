//go:build all

package app_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local/emulator"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/settings"
)

func command(t *testing.T, name string, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), binary(name))
	cmd.Env = env
	return cmd
}

func TestBadSettingsStopStartUpWithOneMessage(t *testing.T) {
	t.Parallel()
	cmd := command(t, "http", "STINT_REDIS_URL=redis://:hunter2/@a", "STINT_DATABASE_URL=postgres://a:hunter2/@b:x?sslmode=no",
		"STINT_SMTP_URL=smtp://a:hunter2/@b", "STINT_BUDGET=30", "STINT_TIMEZONE=Europe/Londres", "STINT_TOKEN=", "STINT_LOG_LEVEL=loud")
	out, _ := cmd.CombinedOutput()
	var line struct{ Error string }
	if err := json.Unmarshal(out, &line); err != nil || cmd.ProcessState.ExitCode() != 1 || strings.Contains(string(out), "hunter2") {
		t.Fatalf("%v: %s", cmd.ProcessState, out)
	}
	for _, want := range []string{
		"STINT_REDIS_URL", "STINT_DATABASE_URL", "STINT_SMTP_URL", "write 30s", "STINT_TIMEZONE", "STINT_TOKEN", "STINT_LISTEN", "STINT_LOG_LEVEL",
	} {
		if !strings.Contains(line.Error, want) {
			t.Errorf("%s is missing from:\n%s", want, line.Error)
		}
	}
}

func TestCronRunsOnceOutsideLambdaWithItsSettingsInASecret(t *testing.T) {
	t.Parallel()
	secret := map[string]string{}
	for _, setting := range newWorld(t, func(http.ResponseWriter, *http.Request) {}).env {
		name, value, _ := strings.Cut(setting, "=")
		secret[name] = value
	}
	ssm := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"Parameter": {"Value": %q}}`, must(json.Marshal(secret)))
	}))
	defer ssm.Close()

	cmd := command(t, "cron", "STINT_BUDGET=1m", "STINT_REDIS_URL=", "STINT_SECRETS=arn:aws:ssm:us-east-1:123456789012:parameter/app",
		"AWS_ENDPOINT_URL="+ssm.URL, "AWS_ACCESS_KEY_ID=local", "AWS_SECRET_ACCESS_KEY=local")
	cmd.Args = append(cmd.Args, `{"enqueue": [{"kind": "webhook", "args": {"payload": 1}}]}`)
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), `"completed":1`) {
		t.Errorf("%v: %s", err, out)
	}
}

const token = "a-token-for-tests"

// serve starts the HTTP function on a port, and returns its URL.
func serve(t *testing.T, w world) (*exec.Cmd, string) {
	t.Helper()
	cmd := command(t, "http", append(w.env, "STINT_LISTEN=127.0.0.1:0", "STINT_TOKEN="+token, "CRON_SECRET=cron", "STINT_BUDGET=1m")...)
	logs := bufio.NewReader(must(cmd.StderrPipe()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	var first struct{ Address string }
	if line := must(logs.ReadBytes('\n')); json.Unmarshal(line, &first) != nil || first.Address == "" {
		t.Fatalf("%s", line)
	}
	return cmd, "http://" + first.Address
}

func TestAURLAsTheWakeTargetRunsTheJob(t *testing.T) {
	t.Parallel()
	w := newWorld(t, func(http.ResponseWriter, *http.Request) {})
	_, url := serve(t, w)
	q := w.queue(t, settings.Settings{WakeTarget: url, Token: token}.Queue())
	must(q.Enqueue(t.Context(), webhook))
	waitForCompleted(t, q, 1)
}

// hangingWorld has one job, whose webhook is never answered. It calls onStart when that has arrived.
func hangingWorld(t *testing.T, onStart func()) (w world, wantSettled func(report string)) {
	w = newWorld(t, func(_ http.ResponseWriter, r *http.Request) {
		onStart()
		<-r.Context().Done()
	})
	q := w.queue(t, queue.Config{})
	must(q.Enqueue(t.Context(), webhook.ID("hangs")))
	return w, func(report string) {
		t.Helper()
		record := must(q.Get(t.Context(), "hangs"))
		if !strings.Contains(report, `"stopped":"signal"`) || record.State != job.Waiting || record.AttemptsSpent != 0 {
			t.Errorf("the job is %s with %d attempts spent, after %s", record.State, record.AttemptsSpent, report)
		}
	}
}

func TestSIGTERMStopsTheServerCleanly(t *testing.T) {
	t.Parallel()
	process := make(chan *os.Process, 1)
	w, wantSettled := hangingWorld(t, func() { _ = (<-process).Signal(syscall.SIGTERM) })
	cmd, url := serve(t, w)
	process <- cmd.Process

	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/v1/run", nil))
	request.Header.Set("Authorization", "Bearer cron")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	wantSettled(string(must(io.ReadAll(response.Body))))
	if err := cmd.Wait(); err != nil {
		t.Errorf("the server ended with %v", err)
	}
}

func TestSIGTERMOnLambdaSettlesTheRunningJob(t *testing.T) {
	t.Parallel()
	// A wrapper notes the function's process id, which the emulator does not tell.
	wrapper, pidFile := filepath.Join(t.TempDir(), "bootstrap"), filepath.Join(t.TempDir(), "pid")
	if err := os.WriteFile(wrapper, fmt.Appendf(nil, "#!/bin/sh\nprintf $$ >'%s'\nexec '%s'\n", pidFile, binary("cron")), 0o755); err != nil {
		t.Fatal(err)
	}
	w, wantSettled := hangingWorld(t, func() {
		_ = syscall.Kill(must(strconv.Atoi(string(must(os.ReadFile(pidFile))))), syscall.SIGTERM)
	})
	function := emulator.For(t, emulator.Function{Binary: wrapper, Env: w.env, Timeout: time.Minute})
	wantSettled(string(must(function.Invoke(t.Context(), []byte(`{}`))).Body))
}
