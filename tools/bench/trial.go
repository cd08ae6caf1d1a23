package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/stintjobs/stint/tools/bench/work"
)

// A trial that takes this long has lost a job, and is waiting for it.
const trialTimeout = 10 * time.Minute

// usage is what one operation cost.
type usage struct {
	jobs, count                          int
	seconds, peakMiB                     float64
	commands, reads, redisSeconds, bytes float64
	slowest                              time.Duration
}

func (u usage) plus(v usage) usage {
	return usage{
		jobs: max(u.jobs, v.jobs), count: u.count + v.count, seconds: u.seconds + v.seconds, peakMiB: max(u.peakMiB, v.peakMiB),
		commands: u.commands + v.commands, reads: u.reads + v.reads, redisSeconds: u.redisSeconds + v.redisSeconds,
		bytes: u.bytes + v.bytes, slowest: max(u.slowest, v.slowest),
	}
}

// A trial is one contender's go at one load, on a queue of its own.
// After the first error its methods do nothing, and [lab.try] returns that error.
type trial struct {
	work.Setup
	lab       *lab
	ctx       context.Context
	contender program
	tally     work.Tally
	err       error
	// enqueued is what the latest enqueue cost.
	enqueued usage

	// The contender's process, while there is one.
	cmd *exec.Cmd
	in  io.Writer
	out *json.Decoder
}

func (l *lab) try(ctx context.Context, contender program, settings work.Settings, load work.Load, steps func(*trial)) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	if !l.shared {
		if err := l.reset(ctx); err != nil {
			return err
		}
	}
	load.ArgBytes = cmp.Or(load.ArgBytes, 100)
	t := &trial{lab: l, ctx: ctx, contender: contender, Setup: work.Setup{
		Redis: l.redis.URL, Database: withPool(l.postgres.URL), Queue: "default",
		Tally: filepath.Join(l.dir.Path, rand.Text()), Settings: settings, Load: load,
	}}
	if contender == stint {
		t.Profiles = l.profiles
	}
	if l.shared {
		t.Queue = rand.Text()
	}
	if t.tally, t.err = work.OpenTally(t.Tally, load.Jobs); t.err != nil {
		return t.err
	}
	defer os.Remove(t.Tally)
	defer t.tally.Close()
	defer t.kill()
	steps(t)
	return t.err
}

func withPool(url string) string { return fmt.Sprintf("%s&pool_max_conns=%d", url, poolSize) }

// ok keeps the first error, and reports whether there has been none.
func (t *trial) ok(err error) bool {
	t.err = cmp.Or(t.err, err)
	return t.err == nil
}

func (t *trial) expect(what string, got, want int) {
	if got != want {
		t.ok(fmt.Errorf("%s: %d, not %d", what, got, want))
	}
}

// start replaces the contender's process with one that has the present setup, and waits until it has connected.
func (t *trial) start() {
	t.kill()
	setup, err := json.Marshal(t.Setup)
	if !t.ok(err) {
		return
	}
	cmd, err := t.lab.programs.command(t.ctx, t.contender, nil, string(setup))
	if !t.ok(err) {
		return
	}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if t.ok(errors.Join(inErr, outErr)) && t.ok(cmd.Start()) {
		t.cmd, t.in, t.out = cmd, in, json.NewDecoder(out)
		t.receive()
	}
}

// kill ends the contender's process, if there is one, with SIGKILL.
func (t *trial) kill() {
	if t.cmd != nil {
		kill(t.cmd)
		t.cmd = nil
	}
}

// send begins an operation, and does not wait for it.
func (t *trial) send(op work.Op) {
	if t.err == nil {
		_, err := fmt.Fprintln(t.in, op)
		t.ok(err)
	}
}

func (t *trial) receive() usage {
	if t.err != nil {
		return usage{}
	}
	var result work.Result
	if err := t.out.Decode(&result); err != nil {
		kill(t.cmd)
		t.ok(explain(t.cmd, cmp.Or(t.ctx.Err(), err)))
	}
	return usage{jobs: t.Jobs, count: result.Count, seconds: result.Seconds, peakMiB: peakMiB(t.cmd)}
}

// do measures one operation.
func (t *trial) do(op work.Op) usage {
	u, err := t.lab.metered(t.ctx, func() (usage, error) {
		t.send(op)
		return t.receive(), t.err
	})
	t.ok(err)
	return u
}

func (t *trial) expectUnfinished(want int) {
	t.expect("unfinished jobs", t.do(work.Unfinished).count, want)
}

// expectRuns checks that every job ran so many times.
func (t *trial) expectRuns(want int) {
	t.ok(t.tally.Check(func(_, runs int) bool { return runs == want }))
}

// enqueue stores the load from a new process, and checks that all of it is there.
func (t *trial) enqueue() usage {
	t.start()
	before := t.do(work.Unfinished).count
	t.enqueued = t.do(work.Enqueue)
	t.expectUnfinished(before + t.Jobs)
	return t.enqueued
}

// drain runs the load in a new process, and checks that every job ran as often as it should and has ended.
func (t *trial) drain() usage { return t.drainLeaving(0) }

// drainLeaving is drain on a queue that also has so many jobs that are not due.
func (t *trial) drainLeaving(parked int) usage {
	t.start()
	u := t.do(work.Drain)
	t.expectUnfinished(parked)
	t.ok(t.tally.Check(func(n, runs int) bool { return runs == t.Runs(n) }))
	return u
}

// sleep waits for d, unless the trial has failed.
func (t *trial) sleep(d time.Duration) {
	if t.err == nil {
		select {
		case <-time.After(d):
		case <-t.ctx.Done():
			t.ok(t.ctx.Err())
		}
	}
}
