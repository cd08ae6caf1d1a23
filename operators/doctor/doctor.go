// Package doctor looks for faults in a deployment, and says how to fix them. It changes nothing.
//
// It serves stint's own programs and is no stable API.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/queue"
)

// Status is the result of one check.
type Status string

// The results.
const (
	OK      Status = "ok"
	Unknown Status = "unknown" // the host hides the setting, or there was nothing to ask
	Warn    Status = "warn"
	Fail    Status = "fail"
)

// Finding is what one check found. It holds no secret.
type Finding struct {
	Check string `json:"check"`
	// Queue is empty for a check of Postgres.
	Queue  string `json:"queue,omitempty"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix is empty only if the status is OK.
	Fix string `json:"fix,omitempty"`
}

const (
	timeout       = 5 * time.Second
	slowRoundTrip = 20 * time.Millisecond
)

// Check examines each queue and its Redis, and the ledger, which may be nil. It takes 5 seconds at most.
func Check(ctx context.Context, queues []*queue.Queue, ledger *idempotency.Ledger) []Finding {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// Side by side, so that a silent server does not use up the time of the others.
	found := make([][]Finding, len(queues)+1)
	var checks sync.WaitGroup
	for i, q := range queues {
		checks.Go(func() {
			found[i] = checkQueue(ctx, q)
			for j := range found[i] {
				found[i][j].Queue = q.Name()
			}
		})
	}
	checks.Go(func() { found[len(queues)] = checkLedger(ctx, ledger) })
	checks.Wait()
	return slices.Concat(found...)
}

// Failed reports whether any check failed.
func Failed(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == Fail })
}

func finding(check string, status Status, detail, fix string) Finding {
	return Finding{Check: check, Status: status, Detail: detail, Fix: fix}
}

// roundTrip takes the best of a few pings, since a busy machine only ever adds time.
func roundTrip(check string, ping func() error) Finding {
	const fix = "Run the functions in the server's region. From a laptop this figure says little: send the cron function {\"doctor\": true}."
	best := timeout
	for range 5 {
		start := time.Now()
		if err := ping(); err != nil {
			return finding(check, Unknown, err.Error(), "Run the doctor again, and check the network if this stays.")
		}
		best = min(best, time.Since(start))
	}
	detail := best.Round(10 * time.Microsecond).String()
	if best > slowRoundTrip {
		return finding(check, Warn, fmt.Sprintf("%s, which is over %s", detail, slowRoundTrip), fix)
	}
	return finding(check, OK, detail, "")
}
