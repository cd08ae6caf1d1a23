package systemtest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proxy"
	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

var soakFor = flag.Duration("soak", 0, "keep each of the soak's four cases under overload for this long, and not for two invocations")

// chore is a job that says how it will behave.
type chore struct {
	Name    string
	Takes   time.Duration
	Fails   int // so many attempts, of three
	Bytes   int // of its result or its errors
	Items   int // if it fans out
	Padding string
}

const (
	soakKinds    = 12
	soakAttempts = 3
	spread       = job.Kind[chore]("spread")
)

// choreKind names the kinds. The last two are slow, and the one before them has a limit.
func choreKind(n int) job.Kind[chore] { return job.Kind[chore](fmt.Sprint("chore-", n)) }

// soak is a fleet of one, with more to do than it has time for.
type soak struct {
	t      *testing.T
	random *rand.Rand
	queues []*queue.Queue // reached directly
	runner *runner.Runner

	made, failures, attemptsDue int
	total                       runner.Counts

	mu sync.Mutex
	// ended counts the attempts that ran to their end, and the final steps. One that is cut off may rightly run again.
	ended map[string]int
}

// It is not parallel: an invocation that gets no processor for its whole reserve cannot settle.
func TestMixedWorkUnderOverloadRunsOnceAndLeavesNothingActive(t *testing.T) {
	for _, queues := range []int{1, 100} {
		for _, delay := range []time.Duration{0, 25 * time.Millisecond} {
			t.Run(fmt.Sprintf("%d queues, %s away", queues, delay), func(t *testing.T) {
				s, began := newSoak(t, queues, delay), time.Now()
				served := make([]int, queues)
				var invocations, overloaded int
				// The backlog doubles whenever an invocation gets through it. Many distant queues get through the least.
				backlog := 4000
				if queues > 1 && delay > 0 {
					backlog = 1000
				}
				for ; invocations < 2 || time.Since(began) < *soakFor; invocations++ {
					s.fillTo(backlog)
					report := s.invoke()
					for i, q := range report.Queues {
						served[i] += q.Completed
					}
					if report.More {
						overloaded++
					} else {
						backlog *= 2
					}
				}
				for i, completed := range served {
					if completed == 0 {
						t.Errorf("queue %d completed nothing in %d invocations", i, invocations)
					}
				}
				for last := invocations + 200; s.unfinished() > 0; invocations++ {
					if s.invoke(); invocations == last {
						t.Fatalf("%d jobs are never finished", s.unfinished())
					}
				}
				s.audit()
				t.Logf("%d jobs and %d attempts in %d invocations, %d of them kept overloaded: %+v", s.made, s.attemptsDue, invocations, overloaded, s.total)
			})
		}
	}
}

func newSoak(t *testing.T, queues int, delay time.Duration) *soak {
	server := local.OwnRedis(t)
	s := &soak{t: t, random: rand.New(rand.NewPCG(uint64(queues), uint64(delay))), ended: map[string]int{}}
	direct, far := connect(t, server.URL), connect(t, server.URL)
	if delay > 0 {
		link := proxy.For(t, server.URL)
		link.SetDelay(delay)
		far = connect(t, link.URL)
	}

	handlers := []runner.Option{fanout.From(spread, fanout.Slice(itemsOf), func(_ context.Context, c chore, children *fanout.Children) error {
		if s.end(c.Name); children.Completed != c.Items {
			t.Errorf("%s has %+v, want %d completed", c.Name, children, c.Items)
		}
		return nil
	}, fanout.Window(50))}
	for n := range soakKinds {
		var options []runner.KindOption
		if n == soakKinds-3 {
			options = append(options, runner.Limit(queue.Limit{Concurrency: 30, Rate: 2000}))
		}
		handlers = append(handlers, runner.HandleResult(choreKind(n), s.do, options...))
	}
	var first *queue.Queue
	options := []runner.Option{runner.Options(handlers...)}
	for i := range queues {
		config := queue.Config{Name: fmt.Sprint("soak-", i), Policy: job.Policy{Attempts: soakAttempts, Backoff: job.Exponential(20*time.Millisecond, time.Second)}}
		q, err := queue.New(direct, config)
		check(t, err)
		check(t, q.SetLimit(t.Context(), queue.OfTenant("tenant-0"), queue.Limit{Concurrency: 40}))
		s.queues = append(s.queues, q)
		q, err = queue.New(far, config)
		if check(t, err); i == 0 {
			first = q
		} else {
			options = append(options, runner.Serve(q, handlers...))
		}
	}
	var err error
	s.runner, err = runner.New(first, runner.Config{Logger: quiet}, options...)
	check(t, err)
	return s
}

func itemsOf(_ context.Context, c chore) (items []job.Job, _ error) {
	for i := range c.Items {
		items = append(items, choreKind(i%3).New(chore{Name: fmt.Sprint(c.Name, "/", i), Bytes: i}))
	}
	return items, nil
}

func (s *soak) do(ctx context.Context, c chore) (string, error) {
	if c.Takes > 0 {
		select {
		case <-time.After(c.Takes):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	record, _ := runner.Current(ctx)
	s.end(fmt.Sprint(c.Name, " attempt ", record.AttemptsSpent))
	text := c.Name + strings.Repeat("x", c.Bytes)
	if record.AttemptsSpent < c.Fails {
		return "", errors.New(text)
	}
	return text, nil
}

func (s *soak) end(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended[what]++; s.ended[what] == 2 {
		s.t.Errorf("%s ran twice", what)
	}
}

func (s *soak) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func (s *soak) draw() job.Job {
	n := s.random.IntN(soakKinds - 2)
	c, kind := chore{Name: fmt.Sprint("chore ", s.made), Bytes: s.random.IntN(1 << s.random.IntN(13))}, choreKind(n)
	switch {
	case s.oneIn(300):
		kind, c.Items = spread, s.random.IntN(150)
	case s.oneIn(200):
		kind, c.Takes = choreKind(soakKinds-1), time.Duration(200+s.random.IntN(400))*time.Millisecond
	case s.oneIn(5):
		kind, c.Takes = choreKind(soakKinds-2), time.Duration(10+s.random.IntN(90))*time.Millisecond
	case s.oneIn(250):
		c.Bytes = job.MaxResultBytes - 100
	case s.oneIn(1000):
		c.Padding = strings.Repeat("x", job.MaxArgsBytes-200)
	}
	if kind != spread && s.oneIn(15) {
		c.Fails = 1 + s.random.IntN(soakAttempts)
	}
	if c.Fails == soakAttempts {
		s.failures++
	}
	s.made, s.attemptsDue = s.made+1+c.Items, s.attemptsDue+min(c.Fails+1, soakAttempts)+c.Items

	j := kind.New(c).Tenant(fmt.Sprint("tenant-", s.random.IntN(1<<s.random.IntN(12)))).Priority(s.random.IntN(3))
	if s.oneIn(2) {
		j = j.ID(c.Name)
	}
	return j
}

func (s *soak) fillTo(backlog int) {
	for _, q := range s.queues {
		stats, err := q.Stats(s.t.Context())
		check(s.t, err)
		jobs := make([]job.Job, max(backlog/len(s.queues)-stats.Counts.Waiting, 0))
		for i := range jobs {
			jobs[i] = s.draw()
		}
		_, err = q.Enqueue(s.t.Context(), jobs...)
		check(s.t, err)
	}
}

// invoke makes one invocation of 2 to 3 s, which must leave nothing behind.
func (s *soak) invoke() runner.Report {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Second+time.Duration(s.random.IntN(1000))*time.Millisecond)
	defer cancel()
	report, err := s.runner.Run(ctx)
	if err != nil || report.Recovered+report.Lost+report.Abandoned > 0 {
		s.t.Fatalf("an invocation ended with %+v and %d abandoned: %.1000v", report.Counts, report.Abandoned, err)
	}
	s.unfinished()
	s.total.Completed, s.total.Failed, s.total.Retried = s.total.Completed+report.Completed, s.total.Failed+report.Failed, s.total.Retried+report.Retried
	s.total.Returned, s.total.CutOff, s.total.Pages = s.total.Returned+report.Returned, s.total.CutOff+report.CutOff, s.total.Pages+report.Pages
	return report
}

// unfinished counts the jobs that have not ended. None may be active.
func (s *soak) unfinished() (jobs int) {
	for _, q := range s.queues {
		stats, err := q.Stats(s.t.Context())
		if check(s.t, err); stats.Counts.Active+stats.Invocations+stats.Totals.Recovered > 0 {
			s.t.Fatalf("queue %s has %d locks, the counts %+v and the totals %+v", q.Name(), stats.Invocations, stats.Counts, stats.Totals)
		}
		jobs += unfinished(stats.Counts)
	}
	return jobs
}

func (s *soak) audit() {
	equal(s.t, "attempts that ended, jobs completed and jobs failed",
		[]int{len(s.ended), s.total.Completed, s.total.Failed}, []int{s.attemptsDue, s.made - s.failures, s.failures})
}
