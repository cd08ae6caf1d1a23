//go:build all

package devstack_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/devstack"
	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proc"
)

func start(t *testing.T, options devstack.Options) *devstack.Stack {
	t.Helper()
	s, err := devstack.Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s\n%s", s.Cron.Logs(), s.HTTP.Logs())
		}
		s.Stop()
	})
	return s
}

func shell(t *testing.T, line string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", line)
	cmd.Env = append(cmd.Environ(), "no_proxy=127.0.0.1")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return string(out)
}

func TestWhatMakeDevPrints(t *testing.T) {
	bin := t.TempDir()
	if err := devstack.Build(t.Context(), bin); err != nil {
		t.Fatal(err)
	}
	if _, err := (proc.Program{Names: []string{"curl"}, Apt: "curl", Brew: "curl"}).Find(t.Context()); err != nil {
		t.Fatal(err)
	}

	t.Run("the curl line leads to mail with the tick off", func(t *testing.T) {
		t.Parallel()
		s := start(t, devstack.Options{Bin: bin})
		for _, want := range []int{devstack.DueDocuments, 2 * devstack.DueDocuments} {
			if out := shell(t, s.Curl()); !strings.Contains(out, `"duplicate":false`) {
				t.Fatal(out)
			}
			local.Eventually(t, "the mail", func() bool { return len(s.Mail.Messages()) == want && s.Cron.Busy() == 0 })
			if page := shell(t, "curl "+s.MailboxURL); strings.Count(page, "Subject: Reminder") != want {
				t.Errorf("the mailbox shows:\n%s", page)
			}
			shell(t, "curl -f -X POST "+s.MailboxURL+"/documents")
		}
	})

	t.Run("a kill leaves the mail in doubt, and unrepeated", func(t *testing.T) {
		t.Parallel()
		s := start(t, devstack.Options{Bin: bin, Tick: time.Second})
		shell(t, "curl -f -X POST "+s.MailboxURL+"/kill")
		local.Eventually(t, "the mail to be in doubt", func() bool {
			time.Sleep(200 * time.Millisecond) // each look is an invocation
			return strings.Contains(shell(t, "curl -H 'Authorization: Bearer "+s.Token+"' '"+s.URL+"/v1/effects?state=in-doubt'"), devstack.InterruptedOwner)
		})
		if n := strings.Count(shell(t, "curl "+s.MailboxURL), "To: <"+devstack.InterruptedOwner); n != 1 {
			t.Errorf("the interrupted mail arrived %d times", n)
		}
	})
}
