package tracingtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/tracing"
)

func TestMain(m *testing.M) { local.Main(m) }

var work = job.Kind[string]("work")

type fixture struct {
	*testing.T
	queue    *queue.Queue
	provider *sdk.TracerProvider
	exporter *tracetest.InMemoryExporter
}

// setup batches spans for an hour, so that a test sees only those that were flushed.
func setup(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, exporter: tracetest.NewInMemoryExporter()}
	f.provider = sdk.NewTracerProvider(sdk.WithBatcher(f.exporter, sdk.WithBatchTimeout(time.Hour)))
	var err error
	f.queue, err = queue.Open(local.RedisURL(t), queue.Config{Name: local.QueueName(t)})
	f.must(err)
	t.Cleanup(func() { f.must(errors.Join(f.provider.Shutdown(context.Background()), f.queue.Close())) })
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) enqueue(ctx context.Context, j job.Job) {
	f.Helper()
	_, err := f.queue.Enqueue(ctx, j)
	f.must(err)
}

func (f *fixture) runWith(provider trace.TracerProvider, handler runner.Option) (runner.Report, error) {
	config := runner.Config{Budget: time.Minute, Linger: -1, Logger: slog.New(slog.DiscardHandler)}
	r, err := runner.New(f.queue, config, tracing.Spans(provider), handler)
	f.must(err)
	return r.Run(runner.WithInvocationID(f.Context(), "request-1"))
}

func (f *fixture) run(handler runner.Option) tracetest.SpanStubs {
	f.Helper()
	_, err := f.runWith(f.provider, handler)
	f.must(err)
	return f.exporter.GetSpans()
}

func attributesOf(span tracetest.SpanStub) map[string]string {
	all := map[string]string{}
	for _, a := range span.Attributes {
		all[string(a.Key)] = fmt.Sprint(a.Value.AsInterface())
	}
	return all
}

func succeed(context.Context, string) error { return nil }

func TestEachAttemptHasASpanLinkedToTheEnqueue(t *testing.T) {
	f := setup(t)
	ctx, request := f.provider.Tracer("app").Start(t.Context(), "request")
	f.enqueue(ctx, work.New("a secret").ID("job-1"))

	var seen []trace.SpanID
	handler := runner.HandleResult(work, func(ctx context.Context, args string) (string, error) {
		if seen = append(seen, trace.SpanContextFromContext(ctx).SpanID()); len(seen) == 1 {
			return "", job.RetryAfter(time.Hour, errors.New("not yet"))
		}
		return args, nil
	})
	f.run(handler)
	f.must(f.queue.RunNow(t.Context(), "job-1"))
	spans := f.run(handler)
	if len(spans) != 2 {
		t.Fatalf("got %d spans for two attempts", len(spans))
	}
	for i, span := range spans {
		if span.Name != "process work" || span.SpanKind != trace.SpanKindConsumer || span.SpanContext.SpanID() != seen[i] {
			t.Errorf("attempt %d has the span %+v, and its handler saw %s", i+1, span, seen[i])
		}
		if len(span.Links) != 1 || !span.Links[0].SpanContext.Equal(request.SpanContext().WithRemote(true)) {
			t.Errorf("attempt %d links to %v, not the enqueue", i+1, span.Links)
		}
		if strings.Contains(fmt.Sprint(attributesOf(span), span.Events, span.Status), "secret") {
			t.Errorf("attempt %d shows its arguments or result", i+1)
		}
	}
	want := map[string]string{
		"messaging.system": "stint", "messaging.operation.name": "process", "messaging.operation.type": "process",
		"messaging.destination.name": f.queue.Name(), "messaging.message.id": "job-1", "faas.invocation_id": "request-1",
		"stint.job.kind": "work", "stint.job.attempt": "2", "stint.job.outcome": "ok",
	}
	if diff := cmp.Diff(want, attributesOf(spans[1])); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyFailuresAreErrors(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		handle  func() error
		outcome string
		status  sdk.Status
	}{
		"success":   {func() error { return nil }, "ok", sdk.Status{}},
		"snooze":    {func() error { return fmt.Errorf("later: %w", job.Snooze(time.Hour)) }, "snoozed", sdk.Status{}},
		"held kind": {func() error { return job.HoldKind(time.Hour, errors.New("429")) }, "snoozed", sdk.Status{}},
		"no time":   {func() error { return idempotency.ErrNoTime }, "returned", sdk.Status{}},
		"error":     {func() error { return errors.New("boom") }, "error", sdk.Status{Code: codes.Error, Description: "boom"}},
		"permanent": {func() error { return job.Permanent(errors.New("no")) }, "error", sdk.Status{Code: codes.Error, Description: "no"}},
		"panic":     {func() error { panic("oops") }, "error", sdk.Status{Code: codes.Error, Description: "the handler panicked"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.enqueue(t.Context(), work.New("").ID("j").Attempts(1))
			spans := f.run(runner.Handle(work, func(context.Context, string) error { return c.handle() }))
			if len(spans) != 1 {
				t.Fatalf("got %d spans", len(spans))
			}
			if got := attributesOf(spans[0])["stint.job.outcome"]; got != c.outcome || spans[0].Status != c.status {
				t.Errorf("got %s with %+v, want %s with %+v", got, spans[0].Status, c.outcome, c.status)
			}
			if len(spans[0].Links) != 0 {
				t.Errorf("an untraced enqueue has the links %v", spans[0].Links)
			}
			if record, _ := f.queue.Get(t.Context(), "j"); name == "panic" && record.Error != "panic: oops" {
				t.Errorf("the panic reached the job as %q", record.Error)
			}
		})
	}
}

func TestChildrenLinkToTheirParent(t *testing.T) {
	f := setup(t)
	f.enqueue(t.Context(), work.New("").ID("parent"))
	page := func(_ context.Context, _ string, after int) ([]int, error) { return []int{1, 2, 3}[after:], nil }
	spans := f.run(fanout.Handle(work, page, func(context.Context, int) error { return nil }, nil))

	jobOf := map[trace.SpanID]string{}
	var linked []string
	for _, span := range spans {
		jobOf[span.SpanContext.SpanID()] = attributesOf(span)["messaging.message.id"]
	}
	for _, span := range spans {
		for _, link := range span.Links {
			linked = append(linked, span.Name+" of "+attributesOf(span)["stint.job.parent"]+" to "+jobOf[link.SpanContext.SpanID()])
		}
	}
	const child = "process work.item of parent to parent"
	if diff := cmp.Diff([]string{child, child, child}, linked); diff != "" {
		t.Error(diff)
	}
}

func TestJobsRunWithAProviderThatRecordsNothing(t *testing.T) {
	f := setup(t)
	for _, provider := range []trace.TracerProvider{nil, noop.NewTracerProvider()} {
		f.enqueue(t.Context(), work.New(""))
		if report, err := f.runWith(provider, runner.Handle(work, succeed)); err != nil || report.Completed != 1 {
			t.Errorf("with %T, %d completed: %v", provider, report.Completed, err)
		}
	}
}

type unflushable struct{ noop.TracerProvider }

var errCollector = errors.New("the collector is down")

func (unflushable) ForceFlush(context.Context) error { return errCollector }

func TestAFailedFlushIsReportedAndCostsNoJob(t *testing.T) {
	f := setup(t)
	f.enqueue(t.Context(), work.New(""))
	if report, err := f.runWith(unflushable{}, runner.Handle(work, succeed)); !errors.Is(err, errCollector) || report.Completed != 1 {
		t.Errorf("%d completed, with the error %v", report.Completed, err)
	}
}
