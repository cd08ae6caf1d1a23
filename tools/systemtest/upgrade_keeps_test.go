//go:build all

package systemtest

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// killHanging runs an old invocation until so many more jobs hang, does something meanwhile, and kills it.
func (r *rollout) killHanging(jobs int, meanwhile ...string) {
	r.t.Helper()
	before := len(r.noted("hangs"))
	p := r.with("HANG=1").start(oldRelease, "run 1")
	r.awaitNoted("hangs", before+jobs)
	time.Sleep(700 * time.Millisecond) // an exchange reports their progress
	r.do(oldRelease, meanwhile...)
	r.kill(p)
	time.Sleep(1600 * time.Millisecond) // Its lock ends. Skipping would move the old release's clock and not the new one's.
}

// expectSameView compares all that the two releases show before and after the upgrade.
func (r *rollout) expectSameView(was shown) {
	r.t.Helper()
	is := r.show(newRelease)
	for id, record := range was.Jobs {
		equal(r.t, "job "+id, is.Jobs[id], record)
	}
	equal(r.t, "jobs", len(is.Jobs), len(was.Jobs))
	// Tenants whose jobs have the same turn go by who was ready first, and went by who was enqueued first.
	for _, all := range []shown{was, is} {
		slices.SortStableFunc(all.Listings["waiting"], func(a, b string) int { return strings.Compare(all.Jobs[a].Tenant, all.Jobs[b].Tenant) })
		slices.Sort(all.Listings["active"])
	}
	equal(r.t, "listings", is.Listings, was.Listings)
	// Format 1 shows a time no later than the first delayed job's.
	if is.Stats.NextDue.Before(was.Stats.NextDue) {
		r.t.Fatalf("the next job is due at %s, and was at %s", is.Stats.NextDue, was.Stats.NextDue)
	}
	equal(r.t, "stats", is.Stats, was.Stats, cmpopts.IgnoreFields(queue.Stats{}, "Now", "NextDue"))
	equal(r.t, "minutes", is.Activity.Minutes, was.Activity.Minutes)
	for _, all := range []shown{was, is} {
		slices.SortFunc(all.Activity.Invocations, func(a, b queue.Invocation) int { return strings.Compare(a.ID, b.ID) })
		for _, invocation := range all.Activity.Invocations {
			slices.Sort(invocation.Interrupted)
		}
	}
	equal(r.t, "invocations", is.Activity.Invocations, was.Activity.Invocations)
}

func TestAPausedQueueOnAFullRedisLooksTheSameAfterItsUpgrade(t *testing.T) {
	r := newRollout(t, local.OwnRedis(t).URL)
	r.do(oldRelease, "limit tenant:limited 2 0", "limit tenant:rated 0 3", "limit kind:other 4 100000", "limit tenants 50 0",
		"pause tenant:paused", "pause kind:stopped", "produce first 40", "offer deleted", "delete deleted")
	var jobs []job.Job
	for i := range 6 {
		jobs = append(jobs, task("quick", fmt.Sprint("rated-", i)).Tenant("rated"), task("quick", fmt.Sprint("paused-", i)).Tenant("paused"))
	}
	r.enqueueAs(oldRelease, append(jobs,
		task("quick", "failed", "does", "give up"), task("quick", "snoozed", "does", "snooze"), task("quick", "cancelled").Delay(time.Hour),
		task("quick", "throttler").Throttle("t", time.Hour).Tenant("a").Delay(time.Hour),
		task("reader", "reader", "children", []int{10}).Priority(9), task("tree", "half", "children", []int{2, 8}, "does", "snooze").Debounce("half", 0))...)
	r.do(oldRelease, "cancel cancelled", "run 2", "skip 2s", "run 2", "skip 2s", "run 1")

	r.enqueueAs(oldRelease, task("quick", "cut-off", "does", "hang"))
	r.with("HANG=1").do(oldRelease, "run 1", "pause kind:quick")
	r.enqueueAs(oldRelease, task("other", "suspect", "does", "hang"))
	for range 3 {
		r.killHanging(1)
	}
	r.do(oldRelease, "pause kind:other", "run 1")
	r.enqueueAs(oldRelease, task("quick", "held", "does", "hang").Debounce("held", 0), task("quick", "cancelling", "does", "hang"))
	r.do(oldRelease, "resume kind:quick")
	r.killHanging(3, "cancel cancelling")
	r.do(oldRelease, "resume kind:other", "produce second 40")
	padding := strings.Repeat("x", 900<<10)
	for i := range 6 {
		jobs[i] = task("quick", fmt.Sprint("large-", i), "padding", padding)
	}
	r.enqueueAs(oldRelease, jobs[:6]...)
	r.do(oldRelease, "pause queue")

	was := r.show(oldRelease)
	for _, state := range job.States() {
		if was.Stats.Counts.Of(state) == 0 {
			t.Fatalf("no job is %s", state)
		}
	}
	equal(t, "the held job's progress", was.Jobs["held"].Progress, job.Progress{Done: 3, Total: 7})
	equal(t, "retired children", slices.Contains(was.Listings["completed"], was.Listings["reader ended"][0]), false)
	admin := connect(t, r.url)
	check(t, admin.ConfigSet(t.Context(), "maxmemory", "1mb").Err())
	if _, err := r.queue.Enqueue(t.Context(), task("quick", "refused")); !errors.Is(err, queue.ErrFull) {
		t.Fatalf("Redis is not full: %v", err)
	}
	for _, p := range []*process{r.startMigrate(), r.startMigrate(), r.startMigrate()} {
		r.succeeds(p)
	}
	expectNothingOld(t, r.queue)
	r.expectSameView(was)
	check(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
	r.expectDistinctTickets()
	for id, want := range map[string][2]int{"suspect": {int(store.InSuspectLane), 3}, "cut-off": {int(store.InCutOffLane), 0}, "rated-3": {int(store.TenantParked), 0}} {
		j, err := (*store.Queue)(r.queue).Get(t.Context(), id)
		check(t, err)
		equal(t, "the lane and the deaths of "+id, [2]int{int(j.State), int(j.Deaths)}, want)
	}

	receipts := r.enqueue(task("quick", "id-first-0-0"), task("quick", "x").Throttle("t", time.Hour).Tenant("a"), task("quick", "y").Throttle("throttle-3", time.Hour))
	for i, receipt := range receipts {
		equal(t, fmt.Sprint("duplicate ", i), receipt.Duplicate, true)
	}
	r.do(newRelease, "offer deleted")
	equal(t, "offers that a tombstone refused", r.noted("refused"), []string{"deleted"})
	done := len(r.noted("did"))
	r.do(newRelease, "run 1")
	equal(t, "jobs done while the queue is paused", len(r.noted("did"))-done, 0)
	r.expect("cancelling", job.Cancelled)

	r.do(newRelease, "resume queue", "run 3")
	for _, id := range []string{"rated-3", "paused-0"} {
		r.expect(id, job.Waiting)
	}
	r.do(newRelease, "resume tenant:paused")
	for range 8 { // the half-done fan-out's children snooze, a window at a time
		r.do(newRelease, "skip 61m", "run 1")
	}
	r.drain()
	r.checkJournal()
	for _, name := range []string{"half", "half/1/7", "rated-5", "paused-5", "snoozed", "throttler", "cut-off", "suspect", "held", "large-5"} {
		equal(t, name+" was done", slices.Contains(r.noted("did"), name), true)
	}
	equal(t, "children that the final step read", strings.Join(r.noted("read"), " "),
		"reader/0 reader/1 reader/2 reader/3 reader/4 reader/5 reader/6 reader/7 reader/8 reader/9")
	told := r.noted("told")
	equal(t, "cancelled jobs that the hook was given, which is all but the deleted one", len(told), r.stats().Totals.Cancelled-1)
	equal(t, "distinct ones", len(slices.Compact(slices.Sorted(slices.Values(told)))), len(told))
	r.checkEmpties()
}

// expectDistinctTickets checks the jobs that wait or are delayed.
func (r *rollout) expectDistinctTickets() {
	r.t.Helper()
	owners := map[int64]string{}
	for _, state := range []job.State{job.Waiting, job.Delayed} {
		for cursor, more := "", true; more; more = cursor != "" {
			page, err := (*store.Queue)(r.queue).List(r.t.Context(), state, "", cursor, 1000)
			check(r.t, err)
			for _, j := range page.Jobs {
				if other, taken := owners[j.Ticket]; taken {
					r.t.Fatalf("%s and %s have the same ticket", j.ID, other)
				}
				owners[j.Ticket] = j.ID
			}
			cursor = page.Next
		}
	}
}

func TestOldAndNewJobsThatWereReadyAtOnceGetDistinctTickets(t *testing.T) {
	r := newRollout(t, local.OwnRedis(t).URL)
	due, jobs := time.Now().Add(time.Hour), make([]job.Job, 30_000)
	for i := range jobs {
		jobs[i] = task("unhandled", fmt.Sprint("old-", i)).At(due)
	}
	r.enqueueAs(oldRelease, jobs...)
	r.enqueue(task("unhandled", "first"))
	// The clock that new producers see is put at the time when all the old jobs were due, and runs on from there.
	client := (*store.Queue)(r.queue).Client()
	check(t, client.Eval(t.Context(), setClock, store.Keys(r.queue.Name())[:1], due.UnixMilli(), "Queue").Err())
	for i := range 20 {
		r.enqueue(task("unhandled", fmt.Sprint("new-", i)))
	}
	r.do(oldRelease, "skip 61m", "run 15")
	r.upgrade()
	r.expectDistinctTickets()
	waiting := slices.DeleteFunc(r.show(newRelease).Listings["waiting"], func(id string) bool { return !strings.HasPrefix(id, "old-") })
	equal(t, "old jobs", len(waiting), len(jobs))
	for i, id := range waiting {
		equal(t, "the next job", id, fmt.Sprint("old-", i))
	}
}

func TestTheLaterJobOfADebounceKeyWinsWhicheverReleaseEnqueuedIt(t *testing.T) {
	r := newRollout(t, local.OwnRedis(t).URL)
	keyed := func(name, key string, fields ...any) job.Job {
		return task("quick", name, append(fields, "key", key)...).Debounce(key, 0)
	}
	r.do(oldRelease, "run 1")
	r.enqueueAs(newRelease, keyed("stale", "ran"), keyed("replaced-unseen", "new"), keyed("new-twice", "new"))
	r.enqueueAs(oldRelease, keyed("ran", "ran"), task("quick", "cancelled"), keyed("running", "held", "does", "hang"),
		task("tree", "parent", "children", []int{1}, "does", "snooze").Debounce("family", 0))
	r.do(oldRelease, "cancel cancelled")
	r.killHanging(1)
	r.enqueueAs(oldRelease, keyed("old-loses", "a"), keyed("tenant-a", "t").Tenant("a"), keyed("replaced-afterwards", "c"))
	r.enqueueAs(newRelease, keyed("new-wins", "a"), keyed("new-loses", "b"), keyed("after-running", "held"), keyed("tenant-b", "t").Tenant("b"),
		task("tree", "next-parent", "children", []int{1}).Debounce("family", 0))
	r.enqueueAs(oldRelease, keyed("old-wins", "b"))
	r.upgrade()
	r.enqueue(keyed("afterwards", "c"))

	r.do(newRelease, "run 2")
	r.expect("next-parent", job.Waiting)
	r.do(newRelease, "skip 61m")
	r.drain()
	equal(t, "what was done", slices.Sorted(slices.Values(r.noted("did"))), strings.Fields(
		"after-running afterwards new-twice new-wins next-parent next-parent/0 old-wins parent parent/0 ran tenant-a tenant-b"))
	equal(t, "what the Cancelled hook was given", slices.Sorted(slices.Values(r.noted("told"))), strings.Fields(
		"cancelled new-loses old-loses replaced-afterwards replaced-unseen running stale"))
	equal(t, "cancelled in all", r.stats().Totals.Cancelled, 7)
	r.checkEmpties()
}

func TestSweepsGoOnAfterTheUpgrade(t *testing.T) {
	const children = 4000
	for action, does := range map[string]string{"cancel": "snooze", "delete": "snooze", "retry": "give up"} {
		t.Run(action, func(t *testing.T) {
			r := newRollout(t, local.OwnRedis(t).URL)
			r.enqueueAs(oldRelease, task("wide", "parent", "children", []int{children}, "does", does))
			var was shown
			for was.Stats.Counts.Delayed+was.Stats.Counts.Failed < children || was.Stats.Counts.Waiting > 0 {
				r.do(oldRelease, "run 1")
				was = r.show(oldRelease)
			}
			r.with("DIE_AFTER_SCRIPTS=2").do(oldRelease, action+" parent")
			was = r.show(oldRelease)
			if left := was.Stats.Counts.Delayed + was.Stats.Counts.Failed; left == 0 || left >= children {
				t.Fatalf("the sweep is not half done: %+v", was.Stats.Counts)
			}
			r.upgrade()
			r.expectSameView(was)

			r.drain()
			if action == "retry" {
				r.expect("parent", job.Completed)
				equal(t, "children done", len(r.noted("did")), children)
			} else {
				equal(t, "jobs cancelled and done", []int{r.stats().Totals.Cancelled, len(r.noted("did"))}, []int{children + 1, 0})
			}
			r.checkEmpties()
		})
	}
}

func TestAnUpgradeClampsAbsurdLimitsAndReportsDeletedRecords(t *testing.T) {
	r := newRollout(t, local.OwnRedis(t).URL)
	r.do(oldRelease, fmt.Sprint("limit queue ", math.MaxInt64, " 0"), fmt.Sprint("limit tenants 0 ", math.MaxInt64))
	r.enqueueAs(oldRelease, task("quick", "deleted"), task("quick", "overwritten"), task("quick", "whole"))
	client, records := (*store.Queue)(r.queue).Client(), store.Keys(r.queue.Name())[1]
	check(t, errors.Join(client.HDel(t.Context(), records, "deleted").Err(), client.HSet(t.Context(), records, "overwritten", "?").Err()))
	r.drain()
	equal(t, "limits", r.stats().Limits, []queue.StoredLimit{
		{Scope: queue.WholeQueue, Concurrency: math.MaxInt32}, {Scope: queue.EachTenant, Rate: math.MaxInt32, PerMS: time.Hour.Milliseconds()},
	})
	equal(t, "lost jobs", r.stats().Totals.Lost, 2)
	equal(t, "what was done", r.noted("did"), []string{"whole"})
}
