//go:build all

package app_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/internal/local"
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

// BenchmarkColdStart times the cron binary from exec to its answer to a tick that finds nothing to do.
// It plays Lambda's runtime API itself, to leave the emulator's time out.
func BenchmarkColdStart(b *testing.B) {
	ticks, answers := make(chan struct{}, 1), make(chan []byte, 1)
	lambda := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case strings.HasSuffix(path, "/invocation/next") && len(ticks) > 0:
			<-ticks
			w.Header().Set("Lambda-Runtime-Aws-Request-Id", "request")
			w.Header().Set("Lambda-Runtime-Deadline-Ms", fmt.Sprint(time.Now().Add(time.Minute).UnixMilli()))
			fmt.Fprint(w, "{}")
		case strings.HasSuffix(path, "/next"):
			<-r.Context().Done()
		case strings.Contains(path, "/invocation/"):
			answers <- must(io.ReadAll(r.Body))
			w.WriteHeader(http.StatusAccepted)
		}
	}))
	defer lambda.Close()
	env := newWorld(b, nil).env
	env = append(env, "AWS_LAMBDA_RUNTIME_API="+lambda.Listener.Addr().String(), "STINT_WAKE_TARGET=cron",
		"AWS_ENDPOINT_URL="+lambda.URL, "STINT_DATABASE_URL="+local.DatabaseURL(b), "STINT_SMTP_URL=smtp://127.0.0.1:1", "STINT_MAIL_FROM=a@example.com")

	var times []time.Duration
	var peakKiB int
	for b.Loop() {
		ticks <- struct{}{}
		function := exec.CommandContext(b.Context(), binary("cron"))
		function.Env = env
		start := time.Now()
		if err := function.Start(); err != nil {
			b.Fatal(err)
		}
		answer := <-answers
		times = append(times, time.Since(start))
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", function.Process.Pid))
		_, _ = function.Process.Kill(), function.Wait()
		if !bytes.Contains(answer, []byte(`"stopped":"idle"`)) {
			b.Fatalf("got %s", answer)
		}
		if _, rest, onLinux := strings.Cut(string(status), "VmHWM:"); onLinux {
			var kib int
			must(fmt.Sscan(rest, &kib))
			peakKiB = max(peakKiB, kib)
		}
	}
	reportMedian(b, times)
	if peakKiB > 0 {
		b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
	}
}
