package jobs

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local/smtpd"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/runnertest"
)

const (
	from        = "Documents <documents@example.com>"
	oneDocument = `INSERT INTO documents (owner_email, title) VALUES ('ada@example.com', 'Notes')`
	reminded    = `SELECT count(reminded_at) FROM documents`
)

var nightly = Reminders.New(struct{}{})

// overSMTP serves one due document.
func overSMTP(t *testing.T, h *runnertest.Harness, options smtpd.Options) *smtpd.Server {
	t.Helper()
	server := smtpd.For(t, options)
	serve(t, h, Config{SMTPURL: server.URL, MailFrom: from}).Exec(oneDocument)
	return server
}

func recipients(server *smtpd.Server) (all []string) {
	for _, m := range server.Messages() {
		all = append(all, m.To...)
	}
	slices.Sort(all)
	return all
}

func TestOnlyDueDocumentsAreRemindedAndOnce(t *testing.T) {
	t.Parallel()
	h := runnertest.New(t)
	server := overSMTP(t, h, smtpd.Options{})
	h.Exec(`INSERT INTO documents (owner_email, title, created_at, downloaded_at, reminded_at) VALUES
		('recent@example.com', '', now() - interval '29 days', NULL, NULL),
		('old@example.com', '', now() - interval '31 days', NULL, NULL),
		('downloaded@example.com', '', now(), now(), NULL),
		('reminded@example.com', '', now(), NULL, now())`)
	h.Enqueue(nightly) // two at once, and another the next night
	h.Enqueue(nightly)
	equal(t, "failed jobs", h.Finish().Failed, 0)
	wantEnd(t, h.Wait(h.Enqueue(nightly)), job.Completed, "")
	equal(t, "recipients", recipients(server), []string{"ada@example.com", "recent@example.com"})
}

func TestADocumentThatStopsBeingDueGetsNoMail(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change string
		reply  error
	}{
		"downloaded before the dot":   {`UPDATE documents SET downloaded_at = now()`, nil},
		"downloaded before the retry": {`UPDATE documents SET downloaded_at = now()`, smtpd.Reply(451, "Later")},
		"deleted before the retry":    {`DELETE FROM documents`, smtpd.Reply(451, "Later")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := runnertest.New(t)
			pool := h.Pool()
			server := overSMTP(t, h, smtpd.Options{OnRecipient: func(string) error {
				if _, err := pool.Exec(t.Context(), c.change); err != nil {
					t.Error(err)
				}
				return c.reply
			}})
			wantEnd(t, h.Wait(h.Enqueue(nightly)), job.Completed, "")
			equal(t, "recipients", recipients(server), nil)
			equal(t, "reminded", queryText(t, h, reminded), "0")
		})
	}
}

// notHappened gives an operator's verdict on the first document.
func notHappened(t *testing.T, h *runnertest.Harness) {
	t.Helper()
	h.SkipAhead(6 * time.Minute)
	err := h.Ledger().Resolve(t.Context(), "reminder", "1", idempotency.NotHappened,
		func(ctx context.Context, _ string, j job.Job) error { return h.Queue().RunAgain(ctx, j) })
	if err != nil {
		t.Fatal(err)
	}
}

func TestAReminderOverSMTPSurvivesEveryDeath(t *testing.T) {
	t.Parallel()
	resolved := 0
	runnertest.DieAtEachStep(t, func(t *testing.T, h *runnertest.Harness) {
		server := overSMTP(t, h, smtpd.Options{})
		h.Wait(h.Enqueue(nightly))
		if len(server.Messages()) == 0 {
			equal(t, "in doubt", inDoubt(t, h), 1)
			notHappened(t, h)
			h.Finish()
			equal(t, "in doubt after the verdict", inDoubt(t, h), 0)
			resolved++
		}
		equal(t, "recipients", recipients(server), []string{"ada@example.com"})
		equal(t, "reminded", queryText(t, h, reminded), "1")
	})
	equal(t, "deaths that needed a verdict", resolved, 1)
}

func TestACorrectedAddressIsMailedAfterAVerdict(t *testing.T) {
	t.Parallel()
	h := runnertest.New(t)
	server := overSMTP(t, h, smtpd.Options{})
	h.Exec(`UPDATE documents SET owner_email = 'ada at example.com'`)
	wantEnd(t, h.Wait(h.Enqueue(nightly)), job.Failed, "")
	h.Exec(`UPDATE documents SET owner_email = 'ada@example.com'`)
	notHappened(t, h)
	h.Finish()
	equal(t, "recipients", recipients(server), []string{"ada@example.com"})
}

func TestAReminderThroughTheAPISurvivesEveryDeath(t *testing.T) {
	t.Parallel()
	runnertest.DieAtEachStep(t, func(t *testing.T, h *runnertest.Harness) {
		api := overAPI(t, h, accepted)
		wantEnd(t, h.Wait(h.Enqueue(nightly)), job.Completed, "")
		equal(t, "mails", api.effects(t, "Idempotency-Key"), 1)
		equal(t, "reminded", queryText(t, h, reminded), "1")
	})
}

func TestSwitchingTransportSendsNothingAgain(t *testing.T) {
	t.Parallel()
	for name, viaAPIFirst := range map[string]bool{"API to SMTP": true, "SMTP to API": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Of two mails, the first is answered and the second is not.
			var arrived atomic.Int32
			api := newMock(t, accepted, answer{})
			server := smtpd.For(t, smtpd.Options{OnMessage: func(smtpd.Message) error {
				return map[int32]error{2: smtpd.ErrHangUp}[arrived.Add(1)]
			}})
			configs := map[bool]Config{
				false: {SMTPURL: server.URL, MailFrom: from},
				true:  {SMTPURL: server.URL, MailFrom: from, MailAPIURL: api.URL, MailAPIKey: "re_key"},
			}
			before := serve(t, runnertest.New(t), configs[viaAPIFirst])
			before.Exec(oneDocument + ";" + oneDocument)
			before.Enqueue(nightly)
			before.Drain()

			after := serveWith(t, runnertest.New(t), configs[!viaAPIFirst], before.Ledger())
			after.Enqueue(nightly)
			for _, item := range runnertest.Enqueued(before, job.Kind[int64]("reminders.item")) {
				after.Enqueue(job.Kind[int64](item.Kind).New(item.Args))
			}
			equal(t, "failed jobs", after.Finish().Failed, 1)
			equal(t, "mails", len(api.requests())+len(server.Messages()), 2)
			equal(t, "in doubt", inDoubt(t, before), 1)
		})
	}
}

func TestRemindersAreScheduledAtThreeOnlyIfMailIsConfigured(t *testing.T) {
	t.Parallel()
	const zone = "Asia/Kolkata"
	night := func(c Config) []runnertest.Job[struct{}] {
		h := serve(t, runnertest.New(t), c)
		h.Drain()
		h.SkipAhead(24 * time.Hour)
		h.Drain()
		return runnertest.Enqueued(h, Reminders)
	}
	equal(t, "runs without mail", len(night(Config{Timezone: zone})), 0)
	runs := night(Config{Timezone: zone, SMTPURL: smtpd.For(t, smtpd.Options{}).URL, MailFrom: from})
	if len(runs) != 1 {
		t.Fatalf("got %d runs, want 1", len(runs))
	}
	equal(t, "the time in UTC", runs[0].ScheduledFor.UTC().Format("15:04"), "21:30")
}

func TestTheMailRateLimitsItems(t *testing.T) {
	t.Parallel()
	server := smtpd.For(t, smtpd.Options{})
	h := serve(t, runnertest.New(t), Config{SMTPURL: server.URL, MailFrom: from, MailRate: "2/h"})
	h.Exec(oneDocument + ";" + oneDocument + ";" + oneDocument)
	id := h.Enqueue(nightly)
	h.Drain()
	equal(t, "mails in the first hour", len(server.Messages()), 2)
	h.Wait(id)
	equal(t, "mails in the end", len(server.Messages()), 3)
}
