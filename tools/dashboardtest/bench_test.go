package dashboardtest

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
)

// BenchmarkPages times every page over HTTP, on a queue of a million jobs with 1,000 effects in doubt.
func BenchmarkPages(b *testing.B) {
	f := busyHour(b)
	fill := func(count int, newJob func(i int) job.Job) {
		jobs := make([]job.Job, count)
		for i := range jobs {
			jobs[i] = newJob(i)
		}
		f.enqueue(jobs...)
	}
	fill(1000, func(i int) job.Job { return work.New(fmt.Sprint("letter-", i)) })
	f.run("doubts", runner.Handle(work, f.mail(0, hangUp)))
	fill(50_000, func(i int) job.Job { return work.New(fmt.Sprintf("order %d is missing", i)) })
	f.run("failures", runner.Handle(work, failWithArgs))
	fill(150_000, func(i int) job.Job {
		return charge.New(order{Order: i}).Delay(time.Hour + time.Duration(i/10)*time.Second)
	})
	fill(800_000, func(i int) job.Job { return webhook.New(order{Order: i}).ID(fmt.Sprint("order-", i)) })

	stats, err := f.queue.Stats(b.Context())
	must(b, err)
	if c := stats.Counts; c.Waiting+c.Delayed+c.Failed < 1_000_000 {
		b.Fatalf("the queue holds only %+v", c)
	}
	links := maps.Clone(scenePages)
	links["search"] = "job?id=order-654321"
	for _, name := range slices.Sorted(maps.Keys(links)) {
		b.Run(name, func(b *testing.B) {
			client, slowest := *f, time.Duration(0)
			client.TB = b
			for b.Loop() {
				start := time.Now()
				client.open(links[name])
				slowest = max(slowest, time.Since(start))
			}
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
		})
	}
}
