package runner_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// exampleQueue stands for queue.Open(os.Getenv("STINT_REDIS_URL"), queue.Config{}), and enqueues jobs.
func exampleQueue(jobs ...job.Job) (q *queue.Queue, stop func()) {
	server, err := local.StartRedis(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	if q, err = queue.Open(server.URL, queue.Config{}); err == nil {
		_, err = q.Enqueue(context.Background(), jobs...)
	}
	if err != nil {
		log.Fatal(err)
	}
	return q, func() {
		q.Close()
		server.Stop()
	}
}

// runOnce makes a runner and one invocation of it.
func runOnce(q *queue.Queue, options ...runner.Option) runner.Report {
	r, err := runner.New(q, runner.Config{Budget: time.Minute, Concurrency: 1}, options...)
	if err != nil {
		log.Fatal(err)
	}
	report, err := r.Run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	return report
}

func Example() {
	type User struct{ Email string }
	const Welcome = job.Kind[User]("welcome")

	q, stop := exampleQueue(Welcome.New(User{Email: "new@example.com"}))
	defer stop()

	r, err := runner.New(q, runner.Config{Budget: time.Minute},
		runner.Handle(Welcome, func(_ context.Context, u User) error {
			fmt.Println("welcome,", u.Email)
			return nil
		}))
	if err != nil {
		panic(err)
	}
	report, err := r.Run(context.Background())
	fmt.Println(report.Completed, report.Stopped, err)
	// Output:
	// welcome, new@example.com
	// 1 idle <nil>
}

func ExampleHandle_verdicts() {
	const Ship = job.Kind[string]("ship")
	q, stop := exampleQueue(Ship.New("unpaid"), Ship.New("carrier down"), Ship.New("no address"))
	defer stop()

	report := runOnce(q, runner.Handle(Ship, func(_ context.Context, order string) error {
		switch order {
		case "unpaid":
			return job.Snooze(time.Hour) // costs no attempt
		case "carrier down":
			return job.RetryAfter(time.Minute, errors.New("503")) // costs one
		}
		return job.Permanent(errors.New("nowhere to send it"))
	}, runner.Attempts(5), runner.Timeout(10*time.Second)))
	fmt.Println(report.Snoozed, "snoozed,", report.Retried, "retried,", report.Failed, "failed")
	// Output: 1 snoozed, 1 retried, 1 failed
}

func ExampleHandleResult() {
	const Square = job.Kind[int]("square")
	q, stop := exampleQueue(Square.New(12).ID("gross"))
	defer stop()

	runOnce(q, runner.HandleResult(Square, func(_ context.Context, n int) (int, error) { return n * n, nil }))
	record, err := q.Get(context.Background(), "gross")
	fmt.Println(record.State, string(record.Result), err)
	// Output: completed 144 <nil>
}

func ExampleSchedule() {
	const Backup = job.Kind[struct{}]("backup")
	q, stop := exampleQueue()
	defer stop()

	weekly := runner.Schedule{Job: Backup.New(struct{}{}), Cron: "0 3 * * sun", NoOverlap: true}

	report := runOnce(q, weekly, runner.Handle(Backup, func(context.Context, struct{}) error { return nil }))
	fmt.Println("next:", report.NextDue.Format("Monday 15:04 MST"))
	// Output: next: Sunday 03:00 UTC
}

func ExampleHooks() {
	const Ping = job.Kind[string]("ping")
	q, stop := exampleQueue(Ping.New("example.com").ID("ping-1").Attempts(1))
	defer stop()

	runOnce(q,
		runner.Handle(Ping, func(context.Context, string) error { return errors.New("no answer") }),
		runner.Hooks{Failed: func(_ context.Context, record job.Record) { fmt.Println(record.ID, "failed:", record.Error) }})
	// Output: ping-1 failed: no answer
}

func ExampleMiddleware() {
	const Ping = job.Kind[string]("ping")
	q, stop := exampleQueue(Ping.New("example.com").ID("ping-1"))
	defer stop()

	runOnce(q,
		runner.Handle(Ping, func(context.Context, string) error { return nil }),
		runner.Middleware(func(ctx context.Context, next func(context.Context) error) error {
			record, _ := runner.Current(ctx)
			fmt.Println(record.ID, "begins attempt", record.AttemptsSpent+1)
			return next(ctx)
		}))
	// Output: ping-1 begins attempt 1
}
