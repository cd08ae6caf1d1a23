package work

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

var mix = Load{Jobs: 72_000, Kinds: 12, Tenants: 2000, Priorities: 3, Shuffled: true, IDs: true, Handler: SomeFailOnce}

// In rotation, a job's kind would give away its priority, and a tenant would have only three of the kinds.
func TestShuffledPropertiesAreIndependent(t *testing.T) {
	type kindAnd struct {
		kind  int
		other any
	}
	priorities, tenants, failing := map[kindAnd]int{}, map[kindAnd]bool{}, make([]int, mix.Kinds)
	for n := range mix.Jobs {
		priorities[kindAnd{mix.Kind(n), mix.Priority(n)}]++
		tenants[kindAnd{mix.Kind(n), mix.Tenant(n)}] = true
		failing[mix.Kind(n)] += mix.Runs(n) - 1
	}
	near := func(what string, got, want, percent int) {
		if got < want*(100-percent)/100 || got > want*(100+percent)/100 {
			t.Errorf("%s: %d, want about %d", what, got, want)
		}
	}
	for _, jobs := range priorities {
		near("jobs of one kind and priority", jobs, 2000, 10)
	}
	for _, jobs := range failing {
		near("jobs of one kind that fail", jobs, 300, 20)
	}
	near("pairs of a kind and a tenant", len(tenants), 22_800, 2) // 72,000 draws reach 95% of the 24,000
}

func TestBullMQGetsTheSameJobs(t *testing.T) {
	if _, err := exec.LookPath("node"); err != nil {
		t.Skip("only the benchmark needs Node, and it is not installed")
	}
	const script = `
		import { describe } from '../bullmq/load.js';
		const l = describe(JSON.parse(process.argv[1]));
		for (let n = 0; n < 500; n++) {
			const parts = [l.kind(n), l.priority(n), l.tenant(n), l.id(n), l.delay(n), l.attempts, l.endsInFailures, l.failure(n, 1), l.failure(n, 2)];
			console.log(parts.join('|'));
		}`
	for _, l := range []Load{{}, mix, {Kinds: 7, Tenants: 5, Priorities: 10, DelayMS: 500, Handler: MostlyFail}, {Handler: OwnError}, {Handler: Fail}} {
		load, _ := json.Marshal(l) // it has only plain fields
		out, err := exec.CommandContext(t.Context(), "node", "--input-type=module", "-e", script, string(load)).CombinedOutput()
		lines := strings.Split(strings.TrimSpace(string(out)), "\n")
		if err != nil || len(lines) != 500 {
			t.Fatalf("%v: %s", err, out)
		}
		for n, got := range lines {
			want := fmt.Sprintf("%s|%d|%s|%s|%d|%d|%t|%v|%v", l.KindNames()[l.Kind(n)], l.Priority(n), l.Tenant(n), l.ID(n),
				l.Delay(n).Milliseconds(), l.Attempts(), l.EndsInFailures(), l.Failure(n, 1), l.Failure(n, 2))
			if want = strings.ReplaceAll(want, "<nil>", ""); got != want {
				t.Fatalf("job %d of %s is %s, want %s", n, load, got, want)
			}
		}
	}
}
