package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"time"

	"github.com/stintjobs/stint/runner"
)

// The cron function's timeout in template.yaml.
const functionTimeout = 300 * time.Second

// A function is the real cron binary behind as much of Lambda's runtime API as it uses.
type function struct {
	api     *httptest.Server
	cmd     *exec.Cmd
	events  chan []byte
	answers chan answer
	exited  chan struct{}
}

type answer struct {
	route string // "response" or "error"
	body  []byte
}

// appEnv points one of the project's own programs at the trial's servers.
func (t *trial) appEnv(more ...string) []string {
	return append(more, "STINT_REDIS_URL="+t.Redis, "STINT_DATABASE_URL="+t.Database)
}

// newFunction has everything ready but the process. It returns nil if the trial has failed.
func (t *trial) newFunction() *function {
	f := &function{events: make(chan []byte, 1), answers: make(chan answer, 1), exited: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /2018-06-01/runtime/invocation/next", func(w http.ResponseWriter, r *http.Request) {
		select {
		case event := <-f.events:
			w.Header().Set("Lambda-Runtime-Aws-Request-Id", rand.Text())
			w.Header().Set("Lambda-Runtime-Deadline-Ms", strconv.FormatInt(time.Now().Add(functionTimeout).UnixMilli(), 10))
			_, _ = w.Write(event) // if the function has died, invoke says so
		case <-r.Context().Done():
		}
	})
	mux.HandleFunc("POST /2018-06-01/runtime/invocation/{id}/{route}", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // part of an answer is not JSON
		f.answers <- answer{r.PathValue("route"), body}
		w.WriteHeader(http.StatusAccepted)
	})
	mux.HandleFunc("POST /2020-01-01/extension/register", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Lambda-Extension-Identifier", "extension")
	})
	mux.HandleFunc("GET /2020-01-01/extension/event/next", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	f.api = httptest.NewServer(mux)

	var err error
	f.cmd, err = t.lab.programs.command(t.ctx, cronFunction, t.appEnv("AWS_LAMBDA_RUNTIME_API="+f.api.Listener.Addr().String()))
	if !t.ok(err) {
		f.api.Close()
		return nil
	}
	return f
}

// invoke starts the process if this is its first event, and waits for the report.
func (f *function) invoke(event []byte) (report runner.Report, err error) {
	f.events <- event
	if f.cmd.Process == nil {
		if err := f.cmd.Start(); err != nil {
			return report, err
		}
		go func() {
			_ = f.cmd.Wait() // any end is an error for invoke
			close(f.exited)
		}()
	}
	select {
	case <-f.exited:
		return report, explain(f.cmd, io.ErrUnexpectedEOF)
	case a := <-f.answers:
		if a.route != "response" {
			return report, fmt.Errorf("the cron function failed: %s", a.body)
		}
		err = json.Unmarshal(a.body, &report)
		return report, err
	}
}

func (f *function) close() {
	if f.cmd.Process != nil {
		_ = f.cmd.Process.Kill() // it may have ended already
		<-f.exited
	}
	f.api.Close()
}
