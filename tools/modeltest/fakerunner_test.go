package modeltest

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// Only the test's own steps of the clock end a lock.
const lockFor = 10 * time.Minute

// fakeRunner makes exchanges as the test dictates, with no handlers and no timers.
type fakeRunner struct {
	caller  store.Caller
	open    bool
	expires store.Time
	held    []store.Job
}

func (m *model) kill(t *rapid.T) { m.runners[rapid.IntRange(0, 2).Draw(t, "runner")] = nil }

// mayBeRecovered reports whether no runner with a live lock holds the job.
func (m *model) mayBeRecovered(id string) bool {
	stats, _ := m.q.Stats(m.ctx)
	return !slices.ContainsFunc(m.runners[:], func(r *fakeRunner) bool {
		return r != nil && r.expires.Time().After(stats.Now) && slices.ContainsFunc(r.held, func(j store.Job) bool { return j.ID == id })
	})
}

func (m *model) exchange(t *rapid.T) {
	verdicts := []store.Verdict{
		"", store.Completed, store.Completed, store.Failed, store.Retried, store.Snoozed, store.Returned, store.CutOff, store.Stepped, store.Stepped,
	}
	m.exchangeAs(t, rapid.IntRange(0, 2).Draw(t, "runner"), rapid.IntRange(0, 8).Draw(t, "slots"), rapid.Bool().Draw(t, "resend"),
		func(j *store.Job) store.Settlement {
			s := store.Settlement{Verdict: rapid.SampledFrom(verdicts).Draw(t, "verdict")}
			switch s.Verdict {
			case store.Retried:
				s.DelayMS, s.Note = 30_000, j.Note().With(store.Entry{Ending: job.EndError, Error: "no"}).Pack()
			case store.Stepped:
				s.Step = m.drawStep(t)
			}
			return s
		})
}

func (m *model) drawStep(t *rapid.T) *store.Step {
	var chunk store.Chunk
	spec, _ := drawJob(t).Spec()
	for range rapid.IntRange(0, 5).Draw(t, "children") {
		m.children++
		chunk.Add(&spec, fmt.Sprint("child", m.children), store.Origin{})
	}
	return &store.Step{
		Children: chunk.Batches, ResumeAt: rapid.IntRange(0, 2).Draw(t, "resumeAt"),
		Keep: rapid.Bool().Draw(t, "keep"), FailFast: rapid.Bool().Draw(t, "failFast"),
	}
}

// finishAll completes jobs until none can be claimed, and returns how many there were.
func (m *model) finishAll(t *rapid.T) (total int) {
	for {
		reply := m.exchangeAs(t, 0, 50, false, func(*store.Job) store.Settlement { return store.Settlement{Verdict: store.Completed} })
		if total += len(reply.Claimed); len(reply.Claimed) == 0 && !reply.Pending {
			return total
		}
	}
}

func (m *model) exchangeAs(t *rapid.T, i, slots int, resend bool, judge func(*store.Job) store.Settlement) *store.Exchanged {
	if m.runners[i] == nil || !m.runners[i].open {
		m.runners[i] = &fakeRunner{caller: store.NewCaller()}
	}
	r := m.runners[i]
	r.caller.Call++
	request := &store.Exchange{
		Caller: r.caller, Open: r.open, LockForMS: lockFor.Milliseconds(), Keep: m.store.Settings().Keep,
		About: store.About{ID: r.caller.Token, BudgetMS: 1000}, Stopped: "idle",
		Want: store.Want{TimeoutsMS: map[string]int64{"a": 1, "b": 1}, LeftMS: 1000, Slots: slots, Jobs: slots, Bytes: 1 << 20},
	}
	var kept, settled []store.Job
	slices.SortFunc(r.held, func(a, b store.Job) int { return int(a.Seq - b.Seq) })
	for _, j := range r.held {
		if s := judge(&j); s.Verdict == "" {
			kept = append(kept, j)
		} else {
			s.Span = store.Span{Seq: j.Seq, Count: 1}
			request.Settle, settled = append(request.Settle, s), append(settled, j)
		}
	}
	if len(kept) == 0 {
		request.Want.Suspects = "last"
	}

	reply, err := m.store.Exchange(m.ctx, request)
	must(t, err)
	if resend && (r.open || reply.Open) {
		again, err := m.store.Exchange(m.ctx, request)
		if must(t, err); !cmp.Equal(reply.Groups, again.Groups) || reply.Now != again.Now {
			t.Fatalf("a resent exchange got another reply: %s", cmp.Diff(reply.Groups, again.Groups))
		}
	}
	if reply.Lost {
		if reply.Now < r.expires {
			t.Fatalf("a lock was lost %d ms early", r.expires-reply.Now)
		}
		m.runners[i] = nil
		return reply
	}
	m.settled(settled, request.Settle)
	m.claimed(t, reply)
	r.open, r.expires, r.held = reply.Open, reply.Now+store.Time(lockFor.Milliseconds()), slices.Concat(kept, reply.Claimed)
	return reply
}

func (m *model) settled(jobs []store.Job, entries []store.Settlement) {
	for i, entry := range entries {
		m.want[jobs[i].ID] = queued
		if state := job.State(entry.Verdict); state.Ended() {
			m.want[jobs[i].ID] = state
		}
		if entry.Step != nil {
			for _, batch := range entry.Step.Children {
				for _, id := range batch.IDs {
					m.want[id], m.dependent[id] = queued, true
				}
			}
		}
	}
}

func (m *model) claimed(t *rapid.T, reply *store.Exchanged) {
	for _, j := range reply.Claimed {
		if j.Missing() || m.paused[queue.WholeQueue] || m.paused[queue.OfKind(j.Kind)] || m.paused[queue.OfTenant(j.Tenant)] {
			t.Fatalf("job %s was claimed though it is paused or has no record", j.ID)
		}
		if m.want[j.ID] == job.Active && !m.mayBeRecovered(j.ID) {
			t.Fatalf("job %s was claimed under another runner's live lock", j.ID)
		}
		m.want[j.ID] = job.Active
		for name, limit := range m.limitsOn(j.Kind, j.Tenant) {
			m.starts[name] = append(m.starts[name], reply.Now)
			if n := len(m.starts[name]); limit.Rate > 0 && n > limit.Rate && reply.Now-m.starts[name][n-limit.Rate-1] <= store.Time(limit.Per.Milliseconds()) {
				t.Fatalf("%s started more than %d jobs in a window", name, limit.Rate)
			}
		}
	}
}
