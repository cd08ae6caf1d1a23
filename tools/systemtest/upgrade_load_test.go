//go:build all

package systemtest

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/infra"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/internal/upgrade"
	"github.com/stintjobs/stint/runner/job"
)

func TestAnUpgradeUnderLoadAndKills(t *testing.T) {
	for name, url := range map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return infra.RestrictedRedis(t).URL },
		"cluster":    func(t *testing.T) string { return infra.NewCluster(t).URL },
	} {
		t.Run(name, func(t *testing.T) { upgradeUnderLoad(newRollout(t, url(t))) })
	}
}

func upgradeUnderLoad(r *rollout) {
	buildCLI(r.t)
	r.do(oldRelease, "limit tenant:limited 2 0", "limit tenants 8 0", "produce backlog 120")
	victim := r.start(oldRelease, "run 0")
	old := []*process{r.start(oldRelease, "produce old1 0"), r.start(oldRelease, "produce old2 0"), r.start(oldRelease, "run 0"), r.start(oldRelease, "run 0")}
	r.awaitNoted("did", 1000)
	producer := r.start(newRelease, "produce new 0")
	r.awaitNoted("did", 3000)
	r.kill(victim)

	// Until the upgrade is done, and a few times after, each new process is killed soon after it has made a step.
	midway := 0
	for after := 0; after < 3; {
		was := r.formatRow()
		upgraders := []*process{r.start(newRelease, "run 0"), r.start(newRelease, "run 0"), r.startMigrate()}
		if r.upgraded() {
			after++
			time.Sleep(rand.N(300 * time.Millisecond))
		}
		for start := time.Now(); after == 0 && r.formatRow() == was; time.Sleep(time.Millisecond) {
			if time.Since(start) > time.Minute {
				r.t.Fatalf("the upgrade is stuck at %q", was)
			}
		}
		time.Sleep(rand.N(15 * time.Millisecond))
		for _, p := range upgraders {
			r.kill(p)
		}
		if !r.upgraded() {
			midway++
		}
	}
	if r.t.Logf("upgraders were killed in mid-conversion %d times", midway); midway == 0 {
		r.t.Fatal("no kill interrupted the conversion")
	}
	for _, p := range old {
		<-p.ended
		contains(r.t, p.stderr.String(), "the queue was written by a newer stint", "upgrade it")
	}
	expectNothingOld(r.t, r.queue)

	check(r.t, producer.Process.Signal(os.Interrupt))
	r.succeeds(producer)
	r.drain()
	r.checkJournal()
	all := r.show(newRelease)
	equal(r.t, "failed and lost jobs", all.Stats.Totals.Failed+all.Stats.Totals.Lost, 0)
	r.checkEmpties()
}

func TestAnUpgradeWaitsForOldRunnersThoughAnOldOperatorResumes(t *testing.T) {
	r := newRollout(t, local.OwnRedis(t).URL)
	r.enqueueAs(oldRelease, task("quick", "slow", "sleep", 1200, "key", "k"))
	runner := r.start(oldRelease, "run 0")
	r.awaitNoted("enters", 1)

	short, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
	defer cancel()
	if err := upgrade.Run(short, (*store.Queue)(r.queue)); err == nil {
		t.Fatal("the upgrade did not wait for the old runner's job")
	}
	r.do(oldRelease, "pause queue", "resume queue")
	r.enqueueAs(oldRelease, task("quick", "later"))
	r.awaitNoted("did", 1)
	r.do(oldRelease, "run 1")
	equal(t, "what old runners did", r.noted("did"), []string{"slow"})

	r.upgrade()
	<-runner.ended
	equal(t, "paused", r.stats().Paused, false)
	r.drain()
	equal(t, "what was done", r.noted("did"), []string{"slow", "later"})
}

var upgradeJobs = flag.Int("upgrade-jobs", 30_000, "how many jobs of each shape the upgrade is timed on")

func TestShortInvocationsUpgradeALargeQueue(t *testing.T) {
	for name, shape := range map[string]func(i int) job.Job{
		"like jobs": func(i int) job.Job { return task("unhandled", fmt.Sprint(i)).ID("") },
		"mixed jobs": func(i int) job.Job {
			return task(fmt.Sprint("kind", i%12), fmt.Sprint("job-", i)).Tenant(fmt.Sprint("tenant", i%2000)).Priority(i % 3)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRollout(t, local.OwnRedis(t).URL)
			jobs := make([]job.Job, *upgradeJobs)
			for i := range jobs {
				jobs[i] = shape(i)
			}
			for some := range slices.Chunk(jobs, 100_000) {
				r.enqueueAs(oldRelease, some...)
			}
			admin := connect(t, r.url)
			check(t, admin.Do(t.Context(), "SLOWLOG", "RESET").Err())
			check(t, admin.ConfigSet(t.Context(), "slowlog-log-slower-than", "5000").Err())
			check(t, admin.ConfigSet(t.Context(), "slowlog-max-len", "100000").Err())
			memory := func() string {
				info, err := (*store.Queue)(r.queue).Info(t.Context(), "memory")
				check(t, err)
				return info["used_memory_human"] + " (peak " + info["used_memory_peak_human"] + ")"
			}

			before, start, invocations := memory(), time.Now(), 0
			for ; !r.upgraded(); invocations++ {
				was := r.formatRow()
				if r.do(newRelease, "run 1"); r.formatRow() == was {
					t.Fatal("an invocation made no progress")
				}
			}
			took, slow := time.Since(start), []time.Duration{0}
			for _, entry := range admin.SlowLogGet(t.Context(), 100_000).Val() {
				if strings.HasPrefix(entry.Args[0], "eval") {
					slow = append(slow, entry.Duration)
				}
			}
			slices.Sort(slow)
			t.Logf("%d jobs took %s and %d invocations; %d scripts took over 5 ms: median %s, 99th percentile %s, longest %s; memory went from %s to %s",
				len(jobs), took, invocations, len(slow)-1, slow[len(slow)/2], slow[len(slow)*99/100], slow[len(slow)-1], before, memory())
			equal(t, "waiting jobs", r.stats().Counts.Waiting, len(jobs))
			expectNothingOld(t, r.queue)
		})
	}
}
