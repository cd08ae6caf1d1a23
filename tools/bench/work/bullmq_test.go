//go:build all

package work

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// It needs Node, as the benchmark does.
func TestBullMQGetsTheSameJobs(t *testing.T) {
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
