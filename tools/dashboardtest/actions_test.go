package dashboardtest

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestRetryingTwiceSaysThatItNoLongerApplies(t *testing.T) {
	f := setup(t)
	f.enqueue(work.New("boom").ID("j"))
	f.run("a", runner.Handle(work, failWithArgs))
	stale := f.job("j")
	stale.click("Retry").shows("The job will run again")
	stale.click("Retry").is(http.StatusConflict).click("Go back").shows("Job j waiting")
}

func TestPauseAndResume(t *testing.T) {
	f := setup(t)
	for _, c := range [][2]string{{"Pause queue", "The queue is paused"}, {"Pause", "work is paused"}} {
		id := c[0]
		f.enqueue(work.New("").ID(id))
		paused := f.open("").click(c[0]).shows(c[1])
		f.run("a", runner.Handle(work, succeed))
		f.expect(id, job.Waiting)
		paused.click("Resume").shows("Resumed").lacks(c[1])
		f.run("b", runner.Handle(work, succeed))
		f.expect(id, job.Completed)
	}
}

func TestAPausedTenantIsShownAndCanBeResumed(t *testing.T) {
	f := setup(t)
	must(t, f.queue.Pause(t.Context(), queue.OfTenant("acme")))
	f.open("").shows("The tenant acme is paused").click("Resume").shows("Resumed").lacks("acme")
}

func TestBulkActionsAskFirstAndKeepToTheirKind(t *testing.T) {
	f := setup(t)
	f.enqueue(work.New("").ID("a"), work.New("").ID("b"), job.Kind[string]("other").New("").ID("c"))
	f.send(http.MethodPost, "cancel-all?state=waiting", nil).is(http.StatusBadRequest).shows("confirmation")
	question := f.open("jobs").click("work").click("Cancel all…").shows("Cancel 2 jobs?")
	f.expect("a", job.Waiting)
	question.click("Cancel 2 jobs").shows("Cancelled 2 jobs.")
	f.expect("a", job.Cancelled)
	f.expect("c", job.Waiting)
	f.open("jobs?state=cancelled").click("Retry all…").click("Retry 2 jobs").shows("Retried 2 jobs.")
	f.expect("b", job.Waiting)
}

func TestAnEffectThatHappenedIsNotRepeated(t *testing.T) {
	f := setup(t)
	f.enqueue(work.New("a/b").ID("j"), work.New("c"))
	f.run("sender", runner.Handle(work, f.mail(time.Hour, hangUp)))
	f.open("invocation?id=sender").shows("Left in doubt", "mail a/b", "mail c")
	f.job("j").shows("Left in doubt", "mail a/b").lacks("mail c")

	question := f.open("").shows("2 effects in doubt").click("Settle them").click("mail a/b").shows("Did it happen?", "This answer opens in")
	if !strings.Contains(question.html, "<button disabled>It did not happen") {
		t.Error("it can be settled as not happened while its holder may be at work")
	}
	f.send(http.MethodPost, "not-happened?operation=mail&key=a/b", nil).is(http.StatusConflict).shows("Too early")
	settled := question.click("It happened").shows("Settled: it happened", "mail a/b done").lacks("Did it happen?")
	f.open("").shows("1 effect in doubt").click("Settle it").shows("mail c")

	settled.shows("Its job is still failed").click("j").click("Retry")
	f.open("effect?operation=mail&key=a/b").lacks("still failed")
	f.run("again", runner.Handle(work, f.mail(0, func() error { t.Error("the mail was sent again"); return nil })))
	f.expect("j", job.Completed)
}

func TestAnEffectThatDidNotHappenRunsAgain(t *testing.T) {
	f := setup(t)
	f.enqueue(work.New("7").ID("j"))
	f.run("sender", runner.Handle(work, f.mail(0, hangUp)))
	_, err := f.ledger.Pool().Exec(t.Context(), `UPDATE stint_effects SET gone_at = now() - interval '1 minute'`) // its holder's deadline passes
	must(t, err)

	f.open("").click("Settle it").click("It did not happen").shows("Settled: it did not happen")
	sent := 0
	f.run("again", runner.Handle(work, f.mail(0, func() error { sent++; return nil })))
	f.expect("j", job.Completed)
	if sent != 1 {
		t.Errorf("the mail was sent %d times", sent)
	}
	f.open("effects").shows("Nothing is in doubt").click("done").shows("mail 7")
}
