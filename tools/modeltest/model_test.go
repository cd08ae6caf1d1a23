package modeltest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

var (
	kinds   = []string{"a", "b"}
	tenants = []string{"", "x", "y"}
	scopes  = []queue.Scope{queue.WholeQueue, queue.OfKind("a"), queue.OfTenant("x"), queue.EachTenant}
)

// queued stands for waiting, delayed and waiting_children, between which time and children move a job.
const queued job.State = "queued"

// model is what the test knows of a queue from its own actions.
type model struct {
	ctx     context.Context //nolint:containedctx // the test's
	q       *queue.Queue
	store   *store.Queue
	keepAll bool
	limits  map[queue.Scope]queue.Limit
	paused  map[queue.Scope]bool
	runners [3]*fakeRunner

	want map[string]job.State
	// Parents and newer jobs may cancel these without the test asking.
	dependent map[string]bool
	starts    map[string][]store.Time
	seen      map[string]job.Record // the last listing
	children  int
}

func TestRandomOperationsKeepEveryInvariant(t *testing.T) {
	t.Parallel()
	client, err := queue.Connect(local.RedisURL(t))
	must(t, err)
	defer client.Close()
	name := local.QueueName(t)

	rapid.Check(t, func(rt *rapid.T) {
		m := &model{
			ctx: t.Context(), keepAll: rapid.Bool().Draw(rt, "keepAll"), limits: map[queue.Scope]queue.Limit{}, paused: map[queue.Scope]bool{},
			want: map[string]job.State{}, dependent: map[string]bool{}, starts: map[string][]store.Time{},
		}
		config := queue.Config{Name: name}
		if !m.keepAll {
			config.Retention = queue.Retention{Completed: 3, Failed: 2}
		}
		m.q, err = queue.New(client, config)
		must(rt, err)
		m.store = (*store.Queue)(m.q)
		must(rt, m.q.Remove(m.ctx))
		m.setLimits(rt)

		rt.Repeat(map[string]func(*rapid.T){
			"enqueue": m.enqueue, "enqueue more": m.enqueue,
			"exchange": m.exchange, "exchange again": m.exchange, "exchange once more": m.exchange, "exchange yet again": m.exchange,
			"kill": m.kill, "skip": m.skip, "control": m.control, "control again": m.control, "bulk": m.bulk, "pause": m.pause,
			"": m.check,
		})
		m.drain(rt)
		m.empty(rt)
	})
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func (m *model) setLimits(t *rapid.T) {
	for _, scope := range scopes {
		if rapid.IntRange(0, 2).Draw(t, "limited") == 2 {
			limit := queue.Limit{Concurrency: rapid.IntRange(0, 4).Draw(t, "concurrency"), Rate: rapid.IntRange(0, 6).Draw(t, "rate")}
			if limit.Rate > 0 {
				limit.Per = time.Minute
			}
			if limit != (queue.Limit{}) {
				m.limits[scope] = limit
			}
			must(t, m.q.SetLimit(m.ctx, scope, limit))
		}
	}
}

// limitsOn returns the limits that apply to a job, by the name under which they are counted.
func (m *model) limitsOn(kind, tenant string) map[string]queue.Limit {
	limits := map[string]queue.Limit{"queue": m.limits[queue.WholeQueue], "kind " + kind: m.limits[queue.OfKind(kind)]}
	if tenant != "" {
		own, ok := m.limits[queue.OfTenant(tenant)]
		if !ok {
			own = m.limits[queue.EachTenant]
		}
		limits["tenant "+tenant] = own
	}
	return limits
}

func drawJob(t *rapid.T) job.Job {
	return job.Kind[string](rapid.SampledFrom(kinds).Draw(t, "kind")).New("").
		Tenant(rapid.SampledFrom(tenants).Draw(t, "tenant")).Priority(rapid.IntRange(0, 1).Draw(t, "priority"))
}

func (m *model) enqueue(t *rapid.T) {
	j, how := drawJob(t), rapid.SampledFrom([]string{"plain", "plain", "delayed", "named", "debounced", "throttled"}).Draw(t, "how")
	var jobs []job.Job
	for range rapid.IntRange(1, 6).Draw(t, "count") {
		jobs = append(jobs, map[string]job.Job{
			"plain": j, "delayed": j.Delay(time.Minute), "debounced": j.Debounce("k", 0), "throttled": j.Throttle("k", time.Minute),
			"named": j.ID(fmt.Sprint("id", rapid.IntRange(0, 9).Draw(t, "id"))),
		}[how])
	}
	receipts, err := m.q.Enqueue(m.ctx, jobs...)
	must(t, err)
	for _, r := range receipts {
		if _, taken := m.want[r.ID]; how != "throttled" && r.Duplicate != taken {
			t.Fatalf("job %s: duplicate is %t, but the id is taken: %t", r.ID, r.Duplicate, taken)
		}
		if !r.Duplicate {
			m.want[r.ID], m.dependent[r.ID] = queued, how == "debounced"
		}
	}
}

func (m *model) skip(t *rapid.T) {
	must(t, m.store.Skip(m.ctx, rapid.SampledFrom([]time.Duration{20 * time.Second, 61 * time.Second, lockFor + time.Second}).Draw(t, "by")))
}

func (m *model) pause(t *rapid.T) {
	scope := rapid.SampledFrom(scopes[:3]).Draw(t, "scope")
	if m.paused[scope] = !m.paused[scope]; m.paused[scope] {
		must(t, m.q.Pause(m.ctx, scope))
	} else {
		must(t, m.q.Resume(m.ctx, scope))
	}
}

// listed returns the listed jobs in an order that does not depend on their random ids.
func (m *model) listed() []job.Record {
	var records []job.Record
	for _, state := range job.States() {
		page, _ := m.q.List(m.ctx, queue.Filter{State: state}, queue.Paging{Limit: 1000})
		records = append(records, page.Jobs...)
	}
	return records
}

func (m *model) control(t *rapid.T) {
	records := m.listed()
	if len(records) == 0 {
		return
	}
	r := records[rapid.IntRange(0, len(records)-1).Draw(t, "job")]
	action := rapid.SampledFrom([]store.Action{store.Cancel, store.Retry, store.Promote, store.Delete}).Draw(t, "action")
	allowed := map[store.Action]bool{
		store.Cancel: !r.State.Ended(), store.Promote: r.State == job.Delayed, store.Delete: r.State != job.Active,
		store.Retry: r.State.Ended() && (r.State != job.Completed || r.Children != nil && r.Children.Failed > 0),
	}[action]
	if err := m.store.Control(m.ctx, action, r.ID); allowed && err != nil || !allowed && !errors.Is(err, queue.ErrWrongState) {
		t.Fatalf("%s of a job that is %s: %v", action, r.State, err)
	}
	if allowed {
		m.did(action, r)
	}
}

func (m *model) did(action store.Action, r job.Record) {
	switch {
	case action == store.Delete && r.Parent == "":
		delete(m.want, r.ID)
	case action == store.Cancel && r.State == job.Active:
		m.dependent[r.ID] = true
	case action == store.Cancel || action == store.Delete && !r.State.Ended():
		m.want[r.ID] = job.Cancelled
	case action == store.Retry:
		m.want[r.ID] = queued
	}
}

func (m *model) bulk(t *rapid.T) {
	action := rapid.SampledFrom([]store.Action{store.Cancel, store.Retry, store.Delete}).Draw(t, "action")
	state := rapid.SampledFrom(map[store.Action][]job.State{
		store.Cancel: {job.Waiting, job.Delayed, job.WaitingChildren}, store.Retry: {job.Failed, job.Cancelled},
		store.Delete: {job.Waiting, job.Delayed, job.WaitingChildren, job.Completed, job.Failed},
	}[action]).Draw(t, "state")
	kind, matching := rapid.SampledFrom([]string{"", "a"}).Draw(t, "kind"), 0
	for _, r := range m.seen {
		if r.State == state && (kind == "" || r.Kind == kind) {
			matching++
			m.did(action, r)
		}
	}
	n, err := m.store.Bulk(m.ctx, action, state, kind)
	if must(t, err); n != matching {
		t.Fatalf("%s of all %s jobs took %d, want %d", action, state, n, matching)
	}
}

// check holds the queue against the model.
func (m *model) check(t *rapid.T) {
	stats, err := m.q.Stats(m.ctx)
	must(t, err)
	m.seen = map[string]job.Record{}
	active := map[string]int{}
	for _, state := range job.States() {
		records, byKind := m.listAll(t, state), 0
		for _, kind := range stats.Kinds {
			byKind += kind.Counts.Of(state)
		}
		if len(records) != stats.Counts.Of(state) || len(records) != byKind {
			t.Fatalf("%d jobs are listed as %s, but the queue counts %d and its kinds %d", len(records), state, stats.Counts.Of(state), byKind)
		}
		for _, r := range records {
			if other, twice := m.seen[r.ID]; twice || r.State != state {
				t.Fatalf("job %s is listed as %s, says %s, and was seen as %q", r.ID, state, r.State, other.State)
			}
			m.seen[r.ID] = r
			for name, limit := range m.limitsOn(r.Kind, r.Tenant) {
				if state == job.Active && limit.Concurrency > 0 {
					if active[name]++; active[name] > limit.Concurrency {
						t.Fatalf("%s has more than %d active jobs", name, limit.Concurrency)
					}
				}
			}
		}
	}
	m.checkStates(t)
}

func (m *model) listAll(t *rapid.T, state job.State) (records []job.Record) {
	for paging := (queue.Paging{Limit: 7}); ; {
		page, err := m.q.List(m.ctx, queue.Filter{State: state}, paging)
		must(t, err)
		records = append(records, page.Jobs...)
		if paging.Cursor = page.Next; page.Next == "" {
			return records
		}
	}
}

func (m *model) checkStates(t *rapid.T) {
	for id, r := range m.seen {
		if _, known := m.want[id]; !known {
			t.Fatalf("job %s is %s, but should not exist", id, r.State)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(m.want)) {
		want, got := m.want[id], m.seen[id].State
		if got != "" && !got.Ended() && got != job.Active {
			got = queued
		}
		isChild := strings.HasPrefix(id, "child")
		switch {
		case got == want:
		case got == "" && (want.Ended() || m.dependent[id]) && (!m.keepAll || isChild): // dropped by retention, or deleted under its parent
		case want == job.Active && got != "" && !got.Ended() && m.mayBeRecovered(id):
		case m.dependent[id] && (got == job.Cancelled || isChild && want != job.Completed && got == queued):
		case isChild && want == job.Completed && m.seen[id].Children != nil:
		default:
			t.Fatalf("job %s is %q, want %s", id, got, want)
		}
		if got != "" {
			m.want[id] = got
		} else if !want.Ended() {
			m.want[id] = job.Cancelled
		}
	}
	if ids := slices.Sorted(maps.Keys(m.seen)); len(ids) > 0 {
		id := ids[len(m.want)%len(ids)]
		if r, err := m.q.Get(m.ctx, id); err != nil || r.State != m.seen[id].State {
			t.Fatalf("job %s is listed as %s, but Get says %q, %v", id, m.seen[id].State, r.State, err)
		}
	}
}

// drain shows that nothing waits for ever, with the limits still in force.
func (m *model) drain(t *rapid.T) {
	for scope := range m.paused {
		must(t, m.q.Resume(m.ctx, scope))
	}
	m.paused, m.runners = nil, [3]*fakeRunner{}
	must(t, m.store.Skip(m.ctx, lockFor+time.Second))
	for idle := 0; idle < 3; {
		if m.finishAll(t) == 0 {
			idle++
			must(t, m.store.Skip(m.ctx, 61*time.Second))
		} else {
			idle = 0
		}
	}
	m.check(t)
	for id, r := range m.seen {
		if !r.State.Ended() {
			t.Fatalf("job %s is still %s: %+v", id, r.State, r.Children)
		}
		if c := r.Children; c != nil && r.State != job.Failed && c.Made != c.Completed+c.Failed {
			t.Fatalf("parent %s counts %+v", id, c)
		}
	}
}

func (m *model) empty(t *rapid.T) {
	_, err := m.q.Empty(m.ctx)
	must(t, err)
	must(t, m.store.Skip(m.ctx, time.Hour))
	m.finishAll(t)

	keys, client := store.Keys(m.q.Name()), m.store.Client()
	if left := client.Exists(m.ctx, keys[1:4]...).Val(); left != 0 {
		t.Fatalf("an emptied queue has records %q, states %q and index %q",
			client.HKeys(m.ctx, keys[1]).Val(), client.HKeys(m.ctx, keys[2]).Val(), client.ZRange(m.ctx, keys[3], 0, -1).Val())
	}
	settings := []string{"format", "queue", "kinds", "handlers", "limits", "kind:a", "kind:b", "tenant:x"}
	for _, row := range client.HKeys(m.ctx, keys[0]).Val() {
		if !slices.Contains(settings, row) {
			t.Fatalf("an emptied queue has the row %q", row)
		}
	}
}
