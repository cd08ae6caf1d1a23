// Package work is what the harness and the contenders agree on.
//
// A contender is a program that takes a [Setup] as its argument, connects, and prints an empty
// [Result]. It then reads one [Op] a line and prints a Result for each, until its input ends.
package work

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Setup is all that a contender is told.
type Setup struct {
	Redis, Database, Queue string
	// Tally is the path of the [Tally].
	Tally string
	Settings
	Load
}

// Settings is what a user of the contender can tune. A zero field takes the contender's default.
type Settings struct {
	Concurrency int
	// Workers is how many BullMQ workers, or stint invocations, run at once, each with that concurrency.
	Workers int
	// Callers enqueue at once, each Batch jobs at a time.
	Callers, Batch int
	// CooldownMS is River's FetchCooldown.
	CooldownMS int
	// AutoPipelining and RemoveOnComplete are BullMQ's.
	AutoPipelining, RemoveOnComplete bool
}

// Load is the jobs, which are numbered from zero. Only stint is given the fields after Handler.
type Load struct {
	Jobs, ArgBytes int
	// SleepMS is how long jobs take, in rotation.
	SleepMS []int
	Handler Handler

	Kinds, Tenants, Priorities int
	// DelayMS delays each job by between one and two times as much.
	DelayMS  int
	BudgetMS int
	// Limits switches on limits for the queue, each kind and each tenant, too high to hold a job back.
	Limits    bool
	Schedules int
}

// Handler is what a job does besides sleeping and being counted.
type Handler string

// The handlers.
const (
	Hang            Handler = "hang"              // never returns
	Update          Handler = "update"            // runs [UpdateSQL] with no guard
	Ledger          Handler = "ledger"            // is guarded
	LedgerAndUpdate Handler = "ledger-and-update" // is guarded, with UpdateSQL as its mark
	MostlyFail      Handler = "mostly-fail"       // spends all of its [Attempts] where [Fails] says so
	Fail            Handler = "fail"              // fails for good, and all failures are kept
	Unhandled       Handler = "unhandled"         // a parent makes all its children, which nothing runs
)

// UpdateSQL is the application's conditional UPDATE.
const UpdateSQL = `UPDATE bench_documents SET reminded_at = now() WHERE id = $1 AND reminded_at IS NULL`

// Attempts is how often a job of [MostlyFail] is tried.
const Attempts = 3

// Fails picks nine jobs in ten.
func Fails(n int) bool { return n%10 != 0 }

// Op is one thing that a contender is asked to do.
type Op string

// The operations. Those after PassMinute are stint's alone.
const (
	Enqueue    Op = "enqueue"     // stores the load
	Drain      Op = "drain"       // works until the end of every job is stored
	FanOut     Op = "fan-out"     // makes the load as a parent's children, and works until its final step has run
	Invoke     Op = "invoke"      // works until nothing is ready or time is up, and counts the jobs completed
	Unfinished Op = "unfinished"  // counts the jobs that have not ended
	PassMinute Op = "pass-minute" // leaves the queue as the next tick would find it

	EnqueueParent Op = "enqueue-parent"
	CancelParent  Op = "cancel-parent"
	RetryAll      Op = "retry-all"
	CancelAll     Op = "cancel-all"
	DeleteAll     Op = "delete-all"
	Empty         Op = "empty"
	Remove        Op = "remove"
)

// Result is how long an operation took by the contender's clock, and what it counted.
type Result struct {
	Seconds float64
	Count   int
}

// Args is a job's arguments.
type Args struct {
	N   int    `json:"n"`
	Pad string `json:"pad"`
}

// Padding brings the JSON of a job with a seven-digit number to ArgBytes.
func (l Load) Padding() string { return strings.Repeat("x", l.ArgBytes-len(`{"n":1000000,"pad":""}`)) }

// Sleep is how long job n takes.
func (l Load) Sleep(n int) time.Duration {
	if len(l.SleepMS) == 0 {
		return 0
	}
	return time.Duration(l.SleepMS[n%len(l.SleepMS)]) * time.Millisecond
}

// InBatches makes every job and has the callers share the sending.
func InBatches[Job any](s Setup, build func(Args) Job, send func([]Job) error) error {
	size, pad := max(s.Batch, 1), s.Padding()
	var taken atomic.Int64
	var callers errgroup.Group
	for range max(s.Callers, 1) {
		callers.Go(func() error {
			batch := make([]Job, 0, size)
			for {
				from := int(taken.Add(int64(size))) - size
				if from >= s.Jobs {
					return nil
				}
				batch = batch[:0]
				for n := from; n < min(from+size, s.Jobs); n++ {
					batch = append(batch, build(Args{N: n, Pad: pad}))
				}
				if err := send(batch); err != nil {
					return err
				}
			}
		})
	}
	return callers.Wait()
}

// Ops is a contender's operations. Each returns its count.
type Ops map[Op]func(context.Context) (int, error)

// Serve is the main function of a contender that is written in Go.
func Serve(connect func(context.Context, Setup, Tally) (Ops, error)) {
	if err := serve(context.Background(), connect); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, connect func(context.Context, Setup, Tally) (Ops, error)) error {
	if len(os.Args) != 2 {
		return errors.New("this program is run by make bench")
	}
	var setup Setup
	if err := json.Unmarshal([]byte(os.Args[1]), &setup); err != nil {
		return err
	}
	tally, err := OpenTally(setup.Tally, setup.Jobs)
	if err != nil {
		return err
	}
	ops, err := connect(ctx, setup, tally)
	if err != nil {
		return err
	}
	in, out := bufio.NewScanner(os.Stdin), json.NewEncoder(os.Stdout)
	for result := (Result{}); ; {
		if err := out.Encode(result); err != nil || !in.Scan() {
			return err
		}
		op, ok := ops[Op(in.Text())]
		if !ok {
			return fmt.Errorf("no operation %q", in.Text())
		}
		start := time.Now()
		if result.Count, err = op(ctx); err != nil {
			return fmt.Errorf("%s: %w", in.Text(), err)
		}
		result.Seconds = time.Since(start).Seconds()
	}
}
