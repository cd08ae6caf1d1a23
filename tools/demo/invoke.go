package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stintjobs/stint/dev/local/emulator"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/queue"
)

const firstEvent = `{"enqueue": [{"kind": "reminders", "args": {}, "id": "demo"}]}`

// invokeUntilDone stands in for the tick: it invokes the function until the reminders job has ended.
func (s *stage) invokeUntilDone(ctx context.Context, due int) (timeouts int, err error) {
	bar := newBar(due)
	defer bar.erase()
	event, kills, lastMail := firstEvent, 0, time.Now()
	for n := 1; ; n++ {
		before, start := s.arrived.Load(), time.Now()
		result, err := s.invoke(ctx, event, bar)
		if err != nil {
			return timeouts, err
		}
		sent := s.arrived.Load() - before
		report, failure := reportOf(result)
		story := describe(report)
		switch {
		case result.Crashed && s.killed.Swap(false):
			kills, story = kills+1, "KILLED with SIGKILL in mid-batch"
		case result.TimedOut:
			timeouts, story = timeouts+1, "TIMED OUT"
		case failure != nil:
			story = failure.Error()
		}
		bar.line(s.arrived.Load(), fmt.Sprintf("invocation %2d  %.2f s  %4d mails  %s", n, time.Since(start).Seconds(), sent, story))

		parent, err := s.queue.Get(ctx, "demo")
		switch {
		case errors.Is(err, queue.ErrNotFound): // The event is sent again.
		case err != nil:
			return timeouts, err
		case parent.State.Ended() && kills == 0:
			return timeouts, fmt.Errorf("the job ended before any invocation was killed: %s %s", parent.State, parent.Error)
		case parent.State.Ended():
			return timeouts, nil
		default:
			event = `{}`
		}
		if sent > 0 {
			lastMail = time.Now()
			continue
		}
		if time.Since(lastMail) > patience {
			return timeouts, fmt.Errorf("no mail has arrived for %s; the function's logs:\n%s", patience, s.lambda.Logs())
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second / 2):
		}
	}
}

// invoke runs one invocation, and moves the bar meanwhile.
func (s *stage) invoke(ctx context.Context, event string, bar *bar) (emulator.Result, error) {
	var result emulator.Result
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = s.lambda.Invoke(ctx, []byte(event))
		done <- err
	}()
	redraw := time.NewTicker(100 * time.Millisecond)
	defer redraw.Stop()
	for {
		select {
		case err := <-done:
			return result, err
		case <-redraw.C:
			bar.draw(s.arrived.Load())
		}
	}
}

// reportOf returns an error unless the function answered without one.
func reportOf(result emulator.Result) (runner.Report, error) {
	var answer struct {
		runner.Report
		ErrorMessage string
	}
	if result.Crashed || json.Unmarshal(result.Body, &answer) != nil || answer.ErrorMessage != "" {
		return runner.Report{}, fmt.Errorf("the function failed: %q", result.Body)
	}
	return answer.Report, nil
}

func describe(r runner.Report) string {
	parts := []string{"stopped: " + string(r.Stopped)}
	for _, count := range []struct {
		n    int
		what string
	}{{r.Returned + r.CutOff, "handed back"}, {r.Recovered, "recovered"}, {r.Retried, "to retry"}, {r.Failed, "failed"}} {
		if count.n > 0 {
			parts = append(parts, fmt.Sprint(count.n, " ", count.what))
		}
	}
	return strings.Join(parts, ", ")
}
