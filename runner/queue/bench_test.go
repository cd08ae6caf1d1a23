package queue_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// BenchmarkRateLimit reports how much of a rate five invocations use under a backlog of 20 ms jobs.
func BenchmarkRateLimit(b *testing.B) {
	const windows = 10
	for _, rate := range []int{10, 1000} {
		b.Run(fmt.Sprint(rate, " a second"), func(b *testing.B) {
			q, err := queue.Open(local.RedisURL(b), queue.Config{Name: local.QueueName(b), Limit: queue.Limit{Rate: rate}})
			must(b, err)
			defer q.Close()
			var mu sync.Mutex
			var starts []time.Time
			r, err := runner.New(q, runner.Config{Budget: time.Minute}, runner.Handle(note, func(context.Context, string) error {
				mu.Lock()
				starts = append(starts, time.Now())
				mu.Unlock()
				time.Sleep(20 * time.Millisecond)
				return nil
			}))
			must(b, err)

			for b.Loop() {
				starts = nil
				_, err = q.Enqueue(b.Context(), slices.Repeat([]job.Job{note.New("")}, windows*rate+1)...)
				must(b, err)
				var fleet sync.WaitGroup
				for range 5 {
					fleet.Go(func() {
						if _, err := r.Run(b.Context()); err != nil {
							b.Error(err)
						}
					})
				}
				fleet.Wait()
				b.ReportMetric(100*windows/starts[windows*rate].Sub(starts[0]).Seconds(), "%-of-rate")
			}
		})
	}
}
