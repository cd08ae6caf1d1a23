//go:build all

package emulator_test

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/emulator"
)

func invoke(t *testing.T, e *emulator.Emulator, event string) emulator.Result {
	t.Helper()
	result, err := e.Invoke(t.Context(), []byte(strconv.Quote(event)))
	if err != nil {
		t.Error(err)
	}
	return result
}

func pid(t *testing.T, e *emulator.Emulator) int {
	t.Helper()
	result := invoke(t, e, "pid")
	n, err := strconv.Atoi(string(result.Body))
	if err != nil || result.Crashed || result.TimedOut {
		t.Errorf("got %s, crashed %t, timed out %t", result.Body, result.Crashed, result.TimedOut)
	}
	return n
}

func TestEmulator(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "bootstrap")
	if out, err := exec.Command("go", "build", "-tags", "lambda.norpc", "-o", binary, "./testdata/function").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	start := func(t *testing.T, timeout time.Duration, greeting string) *emulator.Emulator {
		t.Parallel()
		return emulator.For(t, emulator.Function{Binary: binary, Env: []string{"GREETING=" + greeting}, Timeout: timeout})
	}

	t.Run("concurrent calls take turns in one warm process, which Stop ends", func(t *testing.T) {
		e := start(t, time.Minute, "hello")
		first := pid(t, e)
		var calls sync.WaitGroup
		for range 8 {
			calls.Go(func() {
				if got := pid(t, e); got != first {
					t.Errorf("process %d, want %d", got, first)
				}
			})
		}
		calls.Wait()
		e.Stop()
		local.Eventually(t, "the function to end", func() bool { return syscall.Kill(first, 0) != nil })
	})

	t.Run("a timeout is reported", func(t *testing.T) {
		e := start(t, 2*time.Second, "hello")
		if result := invoke(t, e, "hang"); !result.TimedOut {
			t.Errorf("got %s", result.Body)
		}
		pid(t, e)
	})

	t.Run("a kill ends the invocation and the next is cold", func(t *testing.T) {
		e := start(t, time.Minute, "hello")
		for kills := 1; kills <= 3; kills++ {
			before := pid(t, e)
			results := make(chan emulator.Result, 1)
			go func() { results <- invoke(t, e, "hang") }()
			local.Eventually(t, "the handler", func() bool { return bytes.Count(e.Logs(), []byte("hello hang")) == kills })
			if err := e.KillFunction(); err != nil {
				t.Fatal(err)
			}
			if result := <-results; !result.Crashed {
				t.Errorf("got %s", result.Body)
			}
			if pid(t, e) == before {
				t.Error("the process survived")
			}
		}
	})

	t.Run("a kill between invocations", func(t *testing.T) {
		e := start(t, time.Minute, "hello")
		before := pid(t, e)
		if err := e.KillFunction(); err != nil {
			t.Fatal(err)
		}
		local.Eventually(t, "the function to end", func() bool { return syscall.Kill(before, 0) != nil })
		if result := invoke(t, e, "pid"); !result.Crashed {
			t.Errorf("got %s", result.Body)
		}
		pid(t, e)
	})

	t.Run("a failed start is a crash", func(t *testing.T) {
		e := start(t, time.Minute, "")
		if result := invoke(t, e, "pid"); !result.Crashed || !bytes.Contains(e.Logs(), []byte("GREETING is not set")) {
			t.Errorf("got %s", result.Body)
		}
	})
}
