package work

import "testing"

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
