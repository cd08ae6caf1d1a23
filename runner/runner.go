// Package runner runs jobs for the length of one short invocation.
//
// [Runner.Run] claims only what fits in the time it has, holds locks that end before its
// deadline, and does every duty of the queue as it goes, so nothing has to stay resident.
// A job runs at least once; package idempotency makes its effects happen only once.
package runner

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/queue"
)

// Config tunes a runner. A zero field takes its default.
type Config struct {
	// Concurrency is how many handlers an invocation runs at once. The default is 20.
	Concurrency int
	// LockDuration is how long a killed invocation keeps its jobs at most. The default is 15 s.
	LockDuration time.Duration
	// Budget is how long an invocation may take. If the context has a deadline too, the earlier counts.
	Budget time.Duration
	// Linger is how long an otherwise idle invocation waits for a job that is about to be due.
	// The default is 2 s; a negative value never waits.
	Linger time.Duration
	// StopGrace is how long handlers may go on after Run's context is cancelled. The default is 5 s.
	StopGrace time.Duration
	// MaxStalls is how often a job may die alone before it fails as stalled. The default is 3.
	MaxStalls int
	// Logger gets a line for each job that does not simply complete. Arguments are never logged.
	// The default is [slog.Default].
	Logger *slog.Logger
}

const minLockDuration = 100 * time.Millisecond

// Runner runs the jobs of one or more queues. Keep it between invocations: it holds what they have learned.
// Run may be called concurrently.
type Runner struct {
	config     Config
	served     []*served
	middleware []Middleware
	hooks      []Hooks
	before     []BeforeFunc
	after      []AfterFunc

	// soloGate is a semaphore. An ordinary handler takes one unit. A job that is
	// suspected of crashing the process takes all, and so runs alone.
	soloGate *semaphore.Weighted
}

const wholeGate = math.MaxInt32

// served is a queue with what the runner's code declares for it, and what invocations have learned of it.
type served struct {
	queue     *queue.Queue
	store     *store.Queue
	handlers  map[string]*handler
	schedules map[string]*schedule

	// These go to Redis.
	kinds         []string
	limits        map[store.Scope]store.Limit
	scheduleSpecs map[string]string

	evictionChecked atomic.Bool
	// roundTrip is how long an exchange has lately taken, in nanoseconds.
	roundTrip atomic.Int64
	fullAt    atomic.Pointer[time.Time] // when Redis was last out of memory
}

// latelyFull reports whether to keep less in Redis. That lasts a minute, since stopping as
// soon as one write passes would leave Redis at its limit, where it refuses the next enqueue.
func (s *served) latelyFull() bool {
	at := s.fullAt.Load()
	return at != nil && time.Since(*at) < time.Minute
}

// New returns a runner for q. It does not contact Redis.
func New(q *queue.Queue, config Config, options ...Option) (*Runner, error) {
	switch {
	case min(config.Concurrency, config.MaxStalls) < 0 || min(config.Budget, config.StopGrace) < 0:
		return nil, errors.New("runner configuration: Concurrency, Budget, StopGrace and MaxStalls cannot be negative")
	case config.LockDuration != 0 && config.LockDuration < minLockDuration:
		return nil, fmt.Errorf("runner configuration: a lock duration of %s is too short to renew; use %s or more", config.LockDuration, minLockDuration)
	}
	config.Concurrency = cmp.Or(config.Concurrency, 20)
	config.LockDuration = cmp.Or(config.LockDuration, 15*time.Second)
	config.Linger = cmp.Or(config.Linger, store.DefaultLinger)
	config.StopGrace = cmp.Or(config.StopGrace, 5*time.Second)
	config.MaxStalls = cmp.Or(config.MaxStalls, 3)
	config.Logger = cmp.Or(config.Logger, slog.Default())

	r := &Runner{config: config, soloGate: semaphore.NewWeighted(wholeGate)}
	if err := Serve(q, options...).apply(r, nil); err != nil {
		return nil, err
	}
	return r, nil
}

// Queues returns the queues that the runner serves, the one given to [New] first.
func (r *Runner) Queues() []*queue.Queue {
	queues := make([]*queue.Queue, len(r.served))
	for i, s := range r.served {
		queues[i] = s.queue
	}
	return queues
}

func (r *Runner) find(name string) *served {
	for _, s := range r.served {
		if s.queue.Name() == name {
			return s
		}
	}
	return nil
}
