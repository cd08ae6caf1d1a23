package fanout_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// runOnce enqueues a job on a private Redis and runs one invocation.
func runOnce(j job.Job, handlers ...runner.Option) error {
	ctx := context.Background()
	server, err := local.StartRedis(ctx)
	if err != nil {
		return err
	}
	defer server.Stop()
	q, err := queue.Open(server.URL, queue.Config{})
	if err != nil {
		return err
	}
	defer q.Close()
	r, err := runner.New(q, runner.Config{Budget: time.Minute, Logger: slog.New(slog.DiscardHandler)}, handlers...)
	if err != nil {
		return err
	}
	if _, err := q.Enqueue(ctx, j); err != nil {
		return err
	}
	_, err = r.Run(ctx)
	return err
}

func ExampleHandle() {
	resize := job.Kind[string]("resize")

	// In an app: SELECT id FROM photos WHERE album = $1 AND id > $2 ORDER BY id LIMIT 1000.
	page := func(_ context.Context, _ string, after int) (ids []int, _ error) {
		for id := after + 1; id <= min(after+1000, 2500); id++ {
			ids = append(ids, id)
		}
		return ids, nil
	}
	each := func(_ context.Context, id int) error {
		if id == 1234 {
			return job.Permanent(errors.New("not an image"))
		}
		return nil
	}
	done := func(ctx context.Context, album string, children *fanout.Children) error {
		fmt.Println(album, children.Completed, "of", children.Made)
		for child, err := range children.Failures(ctx) {
			if err != nil {
				return err
			}
			fmt.Printf("photo %s: %s\n", child.Args, child.Error)
		}
		return nil
	}
	handler := fanout.Handle(resize, page, each, done, fanout.Each(runner.Timeout(5*time.Second)))

	fmt.Println(runOnce(resize.New("holidays"), handler))
	// Output:
	// holidays 2499 of 2500
	// photo 1234: not an image
	// <nil>
}

func ExampleFrom() {
	order, price, label := job.Kind[string]("order"), job.Kind[string]("price"), job.Kind[string]("label")

	steps := fanout.Slice(func(_ context.Context, item string) ([]job.Job, error) {
		return []job.Job{price.New(item), label.New(item)}, nil
	})
	ship := func(ctx context.Context, _ string, children *fanout.Children) error {
		for child, err := range children.All(ctx) {
			if err != nil {
				return err
			}
			fmt.Printf("%s: %s\n", child.Kind, child.Result)
		}
		return nil
	}
	tree := fanout.From(order, steps, ship, fanout.KeepResults(), fanout.FailFast())

	fmt.Println(runOnce(order.New("tea"), tree,
		runner.HandleResult(price, func(context.Context, string) (int, error) { return 450, nil }),
		runner.HandleResult(label, func(_ context.Context, item string) (string, error) { return "1 x " + item, nil }),
	))
	// Output:
	// price: 450
	// label: "1 x tea"
	// <nil>
}
