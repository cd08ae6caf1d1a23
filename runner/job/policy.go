package job

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"
)

// Policy says how jobs are tried. A queue has one, a kind's handler can override it,
// and a job can override Attempts and Backoff. A zero field inherits.
type Policy struct {
	// Attempts is how often a job is tried, the first try included. The default is 10.
	Attempts int
	// Backoff is the wait after a failure. The default is Exponential(2s, 1h).
	Backoff Backoff
	// Timeout cancels a handler's context and spends the attempt. The default is 30 s.
	Timeout time.Duration
}

// Validate returns a [*FieldError] for a value that makes no sense.
func (p Policy) Validate() error {
	if p.Attempts < 0 {
		return invalid("attempts", "is negative")
	}
	return cmp.Or(checkDelay("timeout", p.Timeout), p.Backoff.validate())
}

// Backoff is the wait between attempts: Delay, doubled after each further failure up to Max.
type Backoff struct {
	Delay time.Duration
	// Max caps the wait. Zero keeps it fixed at Delay.
	Max time.Duration
	// Jitter, from 0 to 1, is the largest share that is taken off each wait at random.
	Jitter float64
}

// Fixed waits d after every failure.
func Fixed(d time.Duration) Backoff {
	// The zero Backoff means "inherit", so "no wait" is the shortest wait there is.
	return Backoff{Delay: cmp.Or(d, time.Nanosecond)}
}

// Exponential waits first, then twice that, and so on up to limit.
// Each wait is shortened by up to a quarter, so that jobs which failed together spread out.
func Exponential(first, limit time.Duration) Backoff {
	return Backoff{Delay: first, Max: limit, Jitter: 0.25}
}

// After returns the wait that follows the given number of failures, counted from 1.
func (b Backoff) After(failures int) time.Duration {
	const saturated = 64 // this many doublings take a nanosecond past any cap
	doubled := math.Ldexp(float64(b.Delay), min(max(failures, 1)-1, saturated))
	wait := min(doubled, float64(max(b.Max, b.Delay)))
	return time.Duration(math.Ceil(wait * (1 - b.Jitter*rand.Float64())))
}

func (b Backoff) validate() error {
	switch {
	case b == Backoff{}:
		return nil
	case b.Delay == 0:
		return invalid("backoff.delay", "is missing")
	case b.Max != 0 && b.Max < b.Delay:
		return invalid("backoff.max", "is shorter than the first delay")
	case !(b.Jitter >= 0 && b.Jitter <= 1):
		return invalid("backoff.jitter", "must be from 0 to 1")
	}
	return cmp.Or(checkDelay("backoff.delay", b.Delay), checkDelay("backoff.max", b.Max))
}
