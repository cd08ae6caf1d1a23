package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/stintjobs/stint/dev/local/proc"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/tools/bench/work"
)

// A door is one way to enqueue. It gets ready, and then calls measure with a function that sends a batch.
type door func(t *trial, q *queue.Queue, measure func(send func([]job.Job) error))

// interfaces enqueues the app's webhooks through the real programs. The queue is paused, so that the cron function runs none.
func interfaces(ctx context.Context, l *lab) error {
	for _, c := range []struct {
		title       string
		door        door
		jobs, batch int
	}{
		{"Go, 1,000 jobs a call", throughGo, 50_000, 1000},
		{"HTTP, 1,000 jobs a request", throughHTTP, 50_000, 1000},
		{"Lambda, 1,000 jobs an event", throughLambda, 50_000, 1000},
		{"CLI, JSON Lines to one process", throughCLI, 50_000, 50_000},
		{"Go, one job a call", throughGo, 2000, 1},
		{"HTTP, one job a request", throughHTTP, 2000, 1},
		{"Lambda, one job an event", throughLambda, 1000, 1},
		{"CLI, one job a process", throughCLI, 50, 1},
	} {
		var runs []usage
		for range l.runs {
			if err := l.try(ctx, stint, work.Settings{Batch: c.batch}, work.Load{Jobs: l.scaled(c.jobs)}, func(t *trial) {
				runs = append(runs, enqueueThrough(t, c.door))
			}); err != nil {
				return fmt.Errorf("%s: %w", c.title, err)
			}
		}
		l.profile("Enqueue: "+c.title, figures(runs, microsPerJob, redisPerJob, commandsPerJob, slowestScript), scriptBound)
	}
	return nil
}

func enqueueThrough(t *trial, open door) (u usage) {
	type delivery struct {
		Payload work.Args `json:"payload"`
	}
	build := func(args work.Args) job.Job { return job.Kind[delivery]("webhook").New(delivery{args}) }

	q, err := queue.Open(t.Redis, queue.Config{Name: t.Queue})
	if !t.ok(err) {
		return u
	}
	defer q.Close()
	if !t.ok(q.Pause(t.ctx, queue.WholeQueue)) {
		return u
	}
	open(t, q, func(send func([]job.Job) error) {
		if !t.ok(send([]job.Job{build(work.Args{})})) { // connects, and warms the program
			return
		}
		u, err = t.lab.metered(t.ctx, func() (usage, error) {
			start := time.Now()
			err := work.InBatches(t.Setup, build, send)
			return usage{jobs: t.Jobs, seconds: time.Since(start).Seconds()}, err
		})
		t.ok(err)
	})
	stats, err := q.Stats(t.ctx)
	t.ok(err)
	t.expect("waiting jobs", stats.Counts.Waiting, 1+t.Jobs)
	return u
}

func throughGo(t *trial, q *queue.Queue, measure func(func([]job.Job) error)) {
	measure(func(batch []job.Job) error {
		_, err := q.Enqueue(t.ctx, batch...)
		return err
	})
}

func throughHTTP(t *trial, _ *queue.Queue, measure func(func([]job.Job) error)) {
	const token = "a-token-for-the-benchmark-alone-0123456789"
	addr := proc.Addr(proc.FreePort())
	cmd, err := t.lab.programs.command(t.ctx, httpFunction, t.appEnv("STINT_LISTEN="+addr, "STINT_TOKEN="+token))
	if !t.ok(err) || !t.ok(cmd.Start()) {
		return
	}
	defer kill(cmd)
	if err := proc.Poll(t.ctx, func() (bool, error) {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil, nil
	}); err != nil {
		kill(cmd)
		t.ok(explain(cmd, err))
		return
	}

	measure(func(batch []job.Job) error {
		body, err := json.Marshal(batch)
		if err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(t.ctx, http.MethodPost, "http://"+addr+"/v1/queues/"+t.Queue+"/jobs", bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, err = io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusAccepted {
			err = fmt.Errorf("%s: %s", response.Status, body)
		}
		return err
	})
}

func throughLambda(t *trial, _ *queue.Queue, measure func(func([]job.Job) error)) {
	f := t.newFunction()
	if f == nil {
		return
	}
	defer f.close()
	measure(func(batch []job.Job) error {
		event, err := json.Marshal(map[string][]job.Job{"enqueue": batch})
		if err == nil {
			_, err = f.invoke(event)
		}
		return err
	})
}

func throughCLI(t *trial, _ *queue.Queue, measure func(func([]job.Job) error)) {
	measure(func(batch []job.Job) error {
		var lines bytes.Buffer
		encoder := json.NewEncoder(&lines)
		for _, j := range batch {
			if err := encoder.Encode(j); err != nil {
				return err
			}
		}
		cmd, err := t.lab.programs.command(t.ctx, cli, t.appEnv(), "enqueue", "-")
		if err != nil {
			return err
		}
		cmd.Stdin = &lines
		return explain(cmd, cmd.Run())
	})
}
