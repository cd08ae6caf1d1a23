package queue_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// exampleQueue returns a queue on a private Redis, and a function that stops it.
func exampleQueue() (*queue.Queue, func()) {
	server, err := local.StartRedis(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	q, err := queue.Open(server.URL, queue.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return q, func() { _ = q.Close(); server.Stop() }
}

func ExampleQueue_Enqueue() {
	q, stop := exampleQueue()
	defer stop()
	ctx := context.Background()

	welcome := job.Kind[string]("welcome")
	receipts, err := q.Enqueue(ctx,
		welcome.New("ada@example.com").ID("welcome-7"),
		welcome.New("ada@example.com").ID("welcome-7").Delay(time.Hour),
	)
	fmt.Println(receipts, err)
	// Output: [{welcome-7 false} {welcome-7 true}] <nil>
}

func ExampleQueue_SetLimit() {
	q, stop := exampleQueue()
	defer stop()
	ctx := context.Background()

	err := q.SetLimit(ctx, queue.OfTenant("acme"), queue.Limit{Concurrency: 5, Rate: 600, Per: time.Minute})
	if err != nil {
		fmt.Println(err)
	}
	stats, err := q.Stats(ctx)
	fmt.Printf("%+v %v\n", stats.Limits, err)
	// Output: [{Scope:tenant:acme Concurrency:5 Rate:600 PerMS:60000}] <nil>
}

func ExampleQueue_List() {
	q, stop := exampleQueue()
	defer stop()
	ctx := context.Background()

	reindex := job.Kind[int]("reindex")
	for version := range 3 {
		if _, err := q.Enqueue(ctx, reindex.New(version).Debounce("site-1", time.Minute)); err != nil {
			fmt.Println(err)
		}
	}
	page, err := q.List(ctx, queue.Filter{State: job.Delayed}, queue.Paging{})
	fmt.Println(len(page.Jobs), string(page.Jobs[0].Args), err)
	// Output: 1 2 <nil>
}
