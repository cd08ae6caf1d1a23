package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"time"

	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

var (
	quick  = job.Kind[work]("quick")
	other  = job.Kind[work]("other")
	tree   = job.Kind[work]("tree") // a fan-out with a small window
	wide   = job.Kind[work]("wide") // a fan-out that makes all its children at once
	reader = job.Kind[work]("reader")
)

type work struct {
	Name string `json:"name"`
	// Key is its debounce key.
	Key string `json:"key,omitempty"`
	// Does is what its first attempt does in place of its effect: "error", "panic", "give up" or "snooze".
	// With "hang", every attempt in a process with HANG set runs until the process or the invocation ends.
	Does    string `json:"does,omitempty"`
	SleepMS int    `json:"sleep,omitempty"`
	Padding string `json:"padding,omitempty"`
	// Children are a fan-out's counts of children at each level. They do what it Does.
	Children []int `json:"children,omitempty"`
}

func do(ctx context.Context, w work) (string, error) {
	record, _ := runner.Current(ctx)
	switch first := len(record.History) == 0; {
	case w.Does == "hang" && os.Getenv("HANG") != "":
		runner.Progress(ctx, 3, 7)
		note("hangs", w.Name)
		<-ctx.Done()
		return "", ctx.Err()
	case !first:
	case w.Does == "error":
		return "", errors.New("a bad moment for " + w.Name)
	case w.Does == "panic":
		panic(w.Name)
	case w.Does == "give up":
		return "", job.Permanent(errors.New("no use"))
	case w.Does == "snooze":
		return "", job.Snooze(time.Hour)
	}
	if w.Key != "" {
		note("enters", w.Key)
		defer note("leaves", w.Key)
	}
	time.Sleep(time.Duration(w.SleepMS) * time.Millisecond)
	note("did", w.Name)
	return w.Name, nil
}

func children(_ context.Context, w work) (jobs []job.Job, _ error) {
	for i := range w.Children[0] {
		child, kind := work{Name: fmt.Sprint(w.Name, "/", i), Does: w.Does, Children: w.Children[1:]}, quick
		if len(child.Children) > 0 {
			kind = tree
		}
		jobs = append(jobs, kind.New(child))
	}
	return jobs, nil
}

// join checks that a fan-out has each child once, in order, with its result.
func join(ctx context.Context, w work, all *fanout.Children) error {
	i := 0
	for child, err := range all.All(ctx) {
		if err != nil {
			return err
		}
		if want := strconv.Quote(fmt.Sprint(w.Name, "/", i)); child.State != job.Completed || len(w.Children) == 1 && string(child.Result) != want {
			return job.Permanent(fmt.Errorf("child %d is %+v", i, child))
		}
		i++
	}
	if i != w.Children[0] {
		return job.Permanent(fmt.Errorf("it has %d children", i))
	}
	note("did", w.Name)
	return nil
}

// read is a final step that snoozes once, after half of its children.
func read(ctx context.Context, w work, all *fanout.Children) error {
	seen := 0
	for child, err := range all.Resume(ctx) {
		if err != nil {
			return err
		}
		if record, _ := runner.Current(ctx); len(record.History) == 0 && seen == w.Children[0]/2 {
			return job.Snooze(time.Hour)
		}
		note("read", must(strconv.Unquote(string(child.Result))))
		seen++
	}
	return nil
}

// run makes so many invocations of two seconds, or with 0 goes on until an error.
func run(invocations int) {
	backoff := runner.Backoff(job.Fixed(50 * time.Millisecond))
	config := runner.Config{Budget: 2 * time.Second, LockDuration: 1500 * time.Millisecond, Linger: -1, MaxStalls: 50, Logger: slog.New(slog.DiscardHandler)}
	r := must(runner.New(q, config,
		runner.HandleResult(quick, do, backoff), runner.HandleResult(other, do, backoff, runner.Limit(queue.Limit{Concurrency: 5})),
		fanout.From(tree, fanout.Slice(children), join, fanout.KeepResults(), fanout.Window(3)),
		fanout.From(wide, fanout.Slice(children), nil),
		fanout.From(reader, fanout.Slice(children), read, fanout.KeepResults()),
		runner.Hooks{Cancelled: func(_ context.Context, r job.Record) { note("told", r.ID) }},
		runner.Schedule{Name: "yearly", Job: quick.New(work{Name: "yearly"}), Every: 365 * 24 * time.Hour},
	))
	for i := 0; invocations == 0 || i < invocations; i++ {
		if report := must(r.Run(ctx)); invocations == 0 && !report.More {
			time.Sleep(30 * time.Millisecond)
		}
	}
}

// produce enqueues rounds of mixed work, and notes what must be done. With 0 rounds it goes on until an error or an interrupt.
func produce(producer string, rounds int) {
	interrupted, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	for round := 0; interrupted.Err() == nil && (rounds == 0 || round < rounds); round++ {
		var jobs []job.Job
		var expected []string
		add := func(kind job.Kind[work], w work, options func(job.Job) job.Job) {
			w.Name = fmt.Sprint(producer, "-", round, "-", len(jobs))
			jobs, expected = append(jobs, options(kind.New(w))), append(expected, w.Name)
		}
		tenant, key := fmt.Sprint("tenant-", round%7), fmt.Sprint(producer, "-key-", round%5)
		for i := range 20 {
			add(quick, work{}, func(j job.Job) job.Job { return j.ID(fmt.Sprint("id-", producer, "-", round, "-", i)) })
		}
		for i, does := range []string{"", "", "", "error", "panic"} {
			add(other, work{Does: does, SleepMS: 2}, func(j job.Job) job.Job { return j.Tenant(tenant).Priority(i%3 - 1) })
			add(quick, work{Does: does}, func(j job.Job) job.Job { return j.Delay(time.Duration(i) * 200 * time.Millisecond).Attempts(9) })
			add(quick, work{SleepMS: 5}, func(j job.Job) job.Job { return j.Tenant("limited") })
		}
		add(quick, work{}, func(j job.Job) job.Job { return j.Throttle(fmt.Sprint("throttle-", round), time.Hour) })
		if round%4 == 0 {
			add(tree, work{Children: []int{2, 5}}, func(j job.Job) job.Job { return j.Tenant(tenant) })
		}
		jobs = append(jobs,
			quick.New(work{Name: fmt.Sprint(key, "#", round), Key: key, SleepMS: 20}).Debounce(key, 20*time.Millisecond).Tenant("keyed"),
			quick.New(work{Name: fmt.Sprint("shared#", producer, "-", round), Key: "shared", SleepMS: 50}).Debounce("shared", 0))

		for i, receipt := range must(q.Enqueue(ctx, jobs...))[:len(expected)] {
			switch spec, _ := jobs[i].Spec(); {
			case receipt.Duplicate:
			case spec.Kind == string(tree):
				note("planted", expected[i])
			default:
				note("wants", expected[i])
			}
		}
		note("last", fmt.Sprint(key, "#", round))
		if rounds == 0 {
			time.Sleep(40 * time.Millisecond)
		}
	}
}
