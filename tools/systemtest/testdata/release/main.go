// Command release is one app that the upgrade's tests build against both the old release and this one.
// So it may use only what both have. Its arguments are a verb and that verb's words.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

var (
	ctx = context.Background()
	q   *queue.Queue
)

func main() {
	client := must(queue.Connect(os.Getenv("REDIS_URL")))
	if scripts := os.Getenv("DIE_AFTER_SCRIPTS"); scripts != "" {
		client.AddHook(&dying{must(strconv.Atoi(scripts))})
	}
	q = must(queue.New(client, queue.Config{
		Name: "upgraded", Retention: queue.Retention{Completed: must(strconv.Atoi(os.Getenv("KEEP")))}, Logger: slog.New(slog.DiscardHandler),
	}))

	switch verb, words := os.Args[1], os.Args[2:]; verb {
	case "enqueue":
		enqueueInput()
	case "produce":
		produce(words[0], must(strconv.Atoi(words[1])))
	case "run":
		run(must(strconv.Atoi(words[0])))
	case "show":
		show()
	case "cancel":
		check(q.Cancel(ctx, words[0]))
	case "retry":
		check(q.Retry(ctx, words[0]))
	case "delete":
		check(q.Delete(ctx, words[0]))
	case "pause":
		check(q.Pause(ctx, queue.Scope(words[0])))
	case "resume":
		check(q.Resume(ctx, queue.Scope(words[0])))
	case "limit":
		limit := queue.Limit{Concurrency: must(strconv.Atoi(words[1])), Rate: must(strconv.Atoi(words[2]))}
		if limit.Rate > 0 {
			limit.Per = time.Hour
		}
		check(q.SetLimit(ctx, queue.Scope(words[0]), limit))
	case "skip":
		check((*store.Queue)(q).Skip(ctx, must(time.ParseDuration(words[0]))))
	case "offer":
		offer(words[0])
	default:
		check(errors.New("no such verb: " + verb))
	}
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

var journal = must(os.OpenFile(os.Getenv("JOURNAL"), os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600))

// note adds a line to the journal, which all processes share.
func note(event, name string) { must(fmt.Fprintln(journal, event, name, os.Getpid())) }

// enqueueInput enqueues the jobs on standard input, which are JSON, a thousand at a time.
func enqueueInput() {
	for decoder := json.NewDecoder(os.Stdin); decoder.More(); {
		var jobs []job.Job
		for len(jobs) < 1000 && decoder.More() {
			jobs = append(jobs, job.Job{})
			check(decoder.Decode(&jobs[len(jobs)-1]))
		}
		must(q.Enqueue(ctx, jobs...))
	}
}

// offer enqueues a job as the outbox does, and notes whether it was refused.
func offer(id string) {
	var chunk store.Chunk
	spec := must(quick.New(work{Name: id}).ID(id).Spec())
	chunk.Add(&spec, "", store.Origin{Outbox: true, Again: true})
	if len(must((*store.Queue)(q).Enqueue(ctx, &chunk))) > 0 {
		note("refused", id)
	}
}

// show prints all that the queue's API shows.
func show() {
	var all struct {
		Stats    queue.Stats
		Activity queue.Activity
		Listings map[string][]string
		Jobs     map[string]job.Record
	}
	all.Stats, all.Activity = must(q.Stats(ctx)), must(q.Activity(ctx))
	all.Listings, all.Jobs = map[string][]string{}, map[string]job.Record{}
	var list func(name string, read func(queue.Paging) (queue.Page, error))
	list = func(name string, read func(queue.Paging) (queue.Page, error)) {
		for paging := (queue.Paging{Limit: 500}); ; {
			page := must(read(paging))
			for _, listed := range page.Jobs {
				all.Listings[name] = append(all.Listings[name], listed.ID)
				if _, seen := all.Jobs[listed.ID]; seen {
					continue
				}
				record, err := q.Get(ctx, listed.ID)
				if errors.Is(err, queue.ErrNotFound) && listed.Parent != "" {
					record, err = listed, nil // the old release shows a child that retention has dropped only through its parent
				}
				all.Jobs[listed.ID] = must(record, err)
				for _, which := range []queue.ChildSet{queue.LiveChildren, queue.EndedChildren, queue.FailedChildren} {
					if listed.Children != nil {
						list(listed.ID+" "+string(which), func(p queue.Paging) (queue.Page, error) { return q.Children(ctx, listed.ID, which, p) })
					}
				}
			}
			if paging.Cursor = page.Next; page.Next == "" {
				return
			}
		}
	}
	for _, state := range job.States() {
		list(string(state), func(p queue.Paging) (queue.Page, error) { return q.List(ctx, queue.Filter{State: state}, p) })
	}
	check(json.NewEncoder(os.Stdout).Encode(all))
}

// dying ends the process once so many scripts have run.
type dying struct{ scripts int }

func (*dying) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*dying) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (d *dying) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if err == nil && strings.HasPrefix(cmd.Name(), "eval") {
			if d.scripts--; d.scripts == 0 {
				os.Exit(0)
			}
		}
		return err
	}
}
