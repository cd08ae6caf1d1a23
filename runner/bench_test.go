package runner_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

type benchArgs struct {
	N       int    `json:"n"`
	Padding string `json:"padding"`
}

// BenchmarkDrain drains 200,000 no-op jobs with 100-byte arguments through one Run, on default settings.
func BenchmarkDrain(b *testing.B) {
	const total = 200_000
	kind := job.Kind[benchArgs]("noop")
	server := local.OwnRedis(b)
	client, err := queue.Connect(server.URL)
	if err != nil {
		b.Fatal(err)
	}
	defer client.Close()
	q, err := queue.New(client, queue.Config{})
	if err != nil {
		b.Fatal(err)
	}
	r, err := runner.New(q, runner.Config{Budget: time.Minute}, runner.Handle(kind, func(context.Context, benchArgs) error { return nil }))
	if err != nil {
		b.Fatal(err)
	}
	jobs := make([]job.Job, total)
	for i := range jobs {
		jobs[i] = kind.New(benchArgs{N: i, Padding: strings.Repeat("x", 75)})
	}

	counter := func(section, name string) float64 {
		n, err := strconv.ParseFloat(client.(*redis.Client).InfoMap(b.Context(), section).Item(section, name), 64)
		if err != nil {
			b.Fatal(err)
		}
		return n
	}
	var commands, cpu float64
	for b.Loop() {
		b.StopTimer()
		commands -= counter("Stats", "total_commands_processed")
		if _, err := q.Enqueue(b.Context(), jobs...); err != nil {
			b.Fatal(err)
		}
		cpu -= counter("CPU", "used_cpu_user") + counter("CPU", "used_cpu_sys")
		b.StartTimer()
		if report, err := r.Run(b.Context()); err != nil || report.Completed != total {
			b.Fatalf("completed %d of %d: %v", report.Completed, total, err)
		}
		commands += counter("Stats", "total_commands_processed")
		cpu += counter("CPU", "used_cpu_user") + counter("CPU", "used_cpu_sys")
	}
	drained := float64(b.N * total)
	b.ReportMetric(drained/b.Elapsed().Seconds(), "jobs/s")
	b.ReportMetric(commands/drained, "commands/job")
	b.ReportMetric(cpu/drained*1e6, "redis-us/job")
}
