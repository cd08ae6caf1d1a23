package awslambda_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/awslambda"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// fakeLambda answers with the statuses in turn, then with 202. It yields the events that it accepted.
func fakeLambda(t *testing.T, statuses ...int) <-chan string {
	accepted, script := make(chan string, 100), make(chan int, len(statuses))
	for _, status := range statuses {
		script <- status
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Amz-Invocation-Type") != "Event" || r.Header.Get("X-Amz-Security-Token") != "session" ||
			!strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/lambda/") || !strings.Contains(r.URL.Path, cronARN) {
			t.Errorf("got %s with %v", r.URL, r.Header)
		}
		select {
		case status := <-script:
			w.WriteHeader(status)
		default:
			accepted <- string(must(io.ReadAll(r.Body)))
			w.WriteHeader(http.StatusAccepted)
		}
	}))
	t.Cleanup(server.Close)
	fakeAWS(t, server.URL)
	return accepted
}

const cronARN = "arn:aws:lambda:eu-west-1:123456789012:function:cron"

func TestAChainOfWakesEndsUnderLambdasLoopLimit(t *testing.T) {
	wakes, waker := fakeLambda(t), awslambda.Waker(cronARN)
	var last error
	cron, _ := newCron(t, nil, runner.AfterFunc(func(ctx context.Context, _ runner.Report) error {
		last = waker.Wake(ctx)
		return nil
	}))
	invocations := 1
	for invoke(t, cron, "tick", `{}`); len(wakes) > 0 && invocations < 50; invocations++ {
		event := <-wakes
		if want := fmt.Sprintf(`{"stint_wake":%d}`, invocations); event != want {
			t.Fatalf("got %s, want %s", event, want)
		}
		invoke(t, cron, "woken", event)
	}
	if invocations != 13 || invocations >= 16 || last == nil || !strings.Contains(last.Error(), "loop limit") {
		t.Errorf("the chain had %d invocations, and ended with %v", invocations, last)
	}
}

func TestAnEventThatEnqueuesWakesNobody(t *testing.T) {
	wakes := fakeLambda(t)
	cron, q := newCron(t, awslambda.Waker(cronARN))
	if a := invoke(t, cron, "a", `{"enqueue": [{"kind": "ship"}]}`); a.Completed != 1 || len(wakes) != 0 {
		t.Errorf("%d wakes, and %+v", len(wakes), a)
	}
	if must(q.Enqueue(t.Context(), ship.New(order{}))); len(wakes) != 1 {
		t.Errorf("the next enqueue made %d wakes", len(wakes))
	}
}

func TestAWakeIsTriedAgainAfterAServerError(t *testing.T) {
	wakes := fakeLambda(t, http.StatusServiceUnavailable)
	if err := awslambda.Waker(cronARN).Wake(t.Context()); err != nil || len(wakes) != 1 {
		t.Errorf("%d wakes, and %v", len(wakes), err)
	}
}

func TestAFailedWakeNeverFailsTheEnqueue(t *testing.T) {
	for name, breakIt := range map[string]func(*testing.T){
		"denied":         func(t *testing.T) { fakeLambda(t, 403, 403) },
		"no credentials": func(t *testing.T) { fakeLambda(t); t.Setenv("AWS_ACCESS_KEY_ID", "") },
		"no answer": func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
			t.Cleanup(server.Close)
			fakeAWS(t, server.URL)
		},
	} {
		t.Run(name, func(t *testing.T) {
			breakIt(t)
			waker := &watchedWaker{Waker: awslambda.Waker(cronARN)}
			_, q := newCron(t, waker)
			receipts, err := q.Enqueue(t.Context(), ship.New(order{}))
			if err != nil || waker.err == nil {
				t.Fatalf("the enqueue returned %v, and the wake %v", err, waker.err)
			}
			if state := must(q.Get(t.Context(), receipts[0].ID)).State; state != job.Waiting {
				t.Errorf("the job is %s", state)
			}
		})
	}
}

type watchedWaker struct {
	queue.Waker
	err error
}

func (w *watchedWaker) Wake(ctx context.Context) error {
	w.err = w.Waker.Wake(ctx)
	return w.err
}
