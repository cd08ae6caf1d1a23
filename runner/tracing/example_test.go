package tracing_test

import (
	"context"
	"log"
	"time"

	"go.opentelemetry.io/otel/trace/noop"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/tracing"
)

// Spans goes before other middleware, so that a job's span covers all of it.
func ExampleSpans() {
	q, err := queue.Open("redis://127.0.0.1:6379", queue.Config{})
	if err != nil {
		log.Fatal(err)
	}
	provider := noop.NewTracerProvider() // in production, the SDK's provider with an OTLP exporter
	r, err := runner.New(q, runner.Config{Budget: time.Minute},
		tracing.Spans(provider),
		runner.Handle(job.Kind[string]("welcome"), func(context.Context, string) error { return nil }))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := r.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
