//go:build all

package runnertest_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stintjobs/stint/dev/local"
)

// buildUser compiles testdata/user as a module of its own, which has this one's requirements.
func buildUser(t *testing.T) (binary string) {
	root, err := filepath.Abs("../..")
	ok(t, err)
	dir := t.TempDir()
	for _, path := range []string{"../../go.mod", "../../go.sum", "testdata/user/user_test.go"} {
		content, err := os.ReadFile(path)
		ok(t, err)
		ok(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), content, 0o600))
	}
	const stint = "github.com/stintjobs/stint"
	for _, args := range [][]string{
		{"mod", "edit", "-module=example.com/user", "-require=" + stint + "@v0.0.0", "-replace=" + stint + "=" + root},
		{"test", "-c", "-vet=off", "-o", "user.test"},
	} {
		if out, err := exec.CommandContext(t.Context(), "go", append([]string{"-C", dir}, args...)...).CombinedOutput(); err != nil {
			t.Fatalf("go %s: %v\n%s", args[0], err, out)
		}
	}
	return filepath.Join(dir, "user.test")
}

func TestFromAnotherModule(t *testing.T) {
	t.Parallel()
	binary := buildUser(t)
	run := func(t *testing.T, test string, passes bool, want string, env ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), binary, "-test.run="+test)
		cmd.Env = append(cmd.Environ(), env...)
		out, err := cmd.CombinedOutput()
		if (err == nil) != passes || !strings.Contains(string(out), want) {
			t.Fatalf("%s ended with %v, and should have printed %q:\n%s", test, err, want, out)
		}
		return string(out)
	}

	t.Run("Postgres is not needed until it is asked for", func(t *testing.T) {
		const broken = local.DatabaseURLVar + "=:no URL"
		run(t, "RedisOnly", true, "completed", broken)
		run(t, "BothServers", false, local.DatabaseURLVar, broken)
	})
	t.Run("mistakes fail the user's test", func(t *testing.T) {
		run(t, "NoGuard", false, "--- FAIL: TestNoGuard/before_the_settle_#1")
		run(t, "NoGuard/before_the_settle", false, "sent 2 times")
		run(t, "NoGuard/after_the_claim", true, "PASS")
		run(t, "NoJob", false, "the test ran no job")
		run(t, "LeftoverState", false, "this step did not come again")
	})
	t.Run("no server is left without TestMain", func(t *testing.T) {
		out := run(t, "BothServers", true, "PASS", local.RedisURLVar+"=", local.DatabaseURLVar+"=")
		addrs := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(out, -1)
		same(t, 2, len(addrs))
		for _, addr := range addrs {
			local.Eventually(t, "the port "+addr+" is free", func() bool {
				listener, err := net.Listen("tcp", addr)
				return err == nil && listener.Close() == nil
			})
		}
	})
}
