//go:build all

package app_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
)

func reportMedian(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)*95/100].Seconds()*1000, "p95-ms")
}

// BenchmarkEnqueueToStart times an enqueue, its wake through the AWS SDK, and the emulator's
// invocation of the idle cron function, up to the arrival of the handler's webhook.
func BenchmarkEnqueueToStart(b *testing.B) {
	started := make(chan time.Time, 1)
	fleet, q := newWorld(b, func(http.ResponseWriter, *http.Request) { started <- time.Now() }).deploy(b, nil)
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		must(q.Enqueue(b.Context(), webhook))
		times = append(times, (<-started).Sub(start))
		local.Eventually(b, "the invocation to end", func() bool { return fleet.Busy() == 0 })
	}
	if len(fleet.Wakes()) < len(times) {
		b.Fatalf("%d jobs, but only %d wakes", len(times), len(fleet.Wakes()))
	}
	reportMedian(b, times)
}
