//go:build all

package app_test

import (
	"bytes"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/devstack"
	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner/job"
)

func TestOneWakeCarriesABacklogThroughTenInvocations(t *testing.T) {
	// Handlers have 1.7 s of a 2 s budget, so no invocation has time for a second job.
	w := newWorld(t, func(http.ResponseWriter, *http.Request) { time.Sleep(900 * time.Millisecond) })
	var worked atomic.Int32
	fleet, q := w.deploy(t, func(i devstack.Invocation) {
		if bytes.Contains(i.Body, []byte(`"completed":1,`)) {
			worked.Add(1)
		}
	}, "STINT_BUDGET=2s", "STINT_CONCURRENCY=1", "STINT_MAX_INVOCATIONS=1")

	must(q.Enqueue(t.Context(), slices.Repeat([]job.Job{webhook}, 10)...))
	waitForCompleted(t, q, 10)
	local.Eventually(t, "ten invocations to report a job each", func() bool { return worked.Load() == 10 })
	if wakes := fleet.Wakes(); wakes[0] != `{"stint_wake":1}` || wakes[9] != `{"stint_wake":10}` {
		t.Error("the invocations did not form one chain")
	}
}

func TestABurstOfEnqueuesCausesAHandfulOfWakes(t *testing.T) {
	// The receiver holds its answers until the burst is over, as slow work would.
	burst := make(chan struct{})
	fleet, q := newWorld(t, func(http.ResponseWriter, *http.Request) { <-burst }).deploy(t, nil)
	var producers sync.WaitGroup
	for range 10 {
		producers.Go(func() {
			for range 100 {
				must(q.Enqueue(t.Context(), webhook))
			}
		})
	}
	producers.Wait()
	close(burst)
	waitForCompleted(t, q, 1000)
	t.Logf("%d wakes", len(fleet.Wakes()))
	if n := len(fleet.Wakes()); n > 10 {
		t.Errorf("1,000 enqueues caused %d wakes", n)
	}
}
