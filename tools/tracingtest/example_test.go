package tracingtest

import (
	"context"
	"fmt"
	"log"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/tracing"
)

func Example() {
	ctx := context.Background()
	redis, err := local.StartRedis(ctx)
	check(err)
	defer redis.Stop()
	q, err := queue.Open(redis.URL, queue.Config{})
	check(err)
	defer q.Close()
	welcome := job.Kind[string]("welcome")
	sendWelcome := func(context.Context, string) error { return nil }
	exporter := tracetest.NewInMemoryExporter() // in production, an OTLP exporter

	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter))
	r, err := runner.New(q, runner.Config{Budget: time.Minute},
		tracing.Spans(provider),
		runner.Handle(welcome, sendWelcome))
	check(err)

	requestCtx, request := provider.Tracer("app").Start(ctx, "POST /signup")
	_, err = q.Enqueue(requestCtx, welcome.New("user-7"))
	check(err)
	request.End()

	_, err = r.Run(ctx)
	check(err)
	attempt := exporter.GetSpans()[1]
	fmt.Println(attempt.Name, attempt.Links[0].SpanContext.SpanID() == request.SpanContext().SpanID())
	// Output: process welcome true
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
