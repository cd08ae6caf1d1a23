package runner_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

var hourly = runner.Schedule{Job: work.New(0), Cron: "0 * * * *"}

// setClock puts Redis's clock, as this queue sees it, at an RFC 3339 time or just after.
func setClock(t *testing.T, q *queue.Queue, to string) {
	t.Helper()
	at, err := time.Parse(time.RFC3339, to)
	check(t, err)
	skip(t, q, at.Sub(stats(t, q).Now)+time.Millisecond)
}

// diary is a queue whose jobs note the time that they were scheduled for.
type diary struct {
	t *testing.T
	q *queue.Queue
	tape[string]
	read int
}

func newDiary(t *testing.T) *diary { return &diary{t: t, q: newQueue(t, queue.Config{})} }

func (d *diary) deploy(schedules ...runner.Option) *runner.Runner {
	return newRunner(d.t, d.q, runner.Config{Concurrency: 1}, runner.Options(schedules...), runner.Handle(work, func(ctx context.Context, _ int) error {
		record, _ := runner.Current(ctx)
		d.add(record.ScheduledFor.Format("01-02T15:04"))
		return nil
	}))
}

// tick makes an invocation at a time, in UTC and to the minute, and checks what was run.
func (d *diary) tick(r *runner.Runner, at string, want ...string) {
	d.t.Helper()
	setClock(d.t, d.q, at+":00Z")
	scheduled := run(d.t, r).Scheduled
	equal(d.t, "runs at "+at, d.all()[d.read:], want)
	equal(d.t, "scheduled at "+at, scheduled, len(want))
	d.read += len(want)
}

func TestAnHourlyScheduleFiresOnceAndOnceMoreAfterAGap(t *testing.T) {
	t.Parallel()
	d := newDiary(t)
	r := d.deploy(hourly)
	d.tick(r, "2030-01-01T09:59")
	d.tick(r, "2030-01-01T10:03", "01-01T10:00")
	d.tick(r, "2030-01-01T10:03")
	d.tick(r, "2030-01-01T15:10", "01-01T15:00")
	equal(t, "next due", run(t, r).NextDue.Format(time.Kitchen), "4:00PM")
	d.tick(r, "2039-06-01T00:30", "06-01T00:00")
}

func TestAScheduleCanCatchUpOrSkip(t *testing.T) {
	t.Parallel()
	catchUp, skipping := hourly, hourly
	catchUp.Missed, skipping.Missed = runner.CatchUp, runner.Skip

	d := newDiary(t)
	r := d.deploy(catchUp)
	d.tick(r, "2030-01-01T23:30")
	var missed []string
	for hour := range 5 * 24 {
		missed = append(missed, time.Date(2030, 1, 2, hour, 0, 0, 0, time.UTC).Format("01-02T15:04"))
	}
	d.tick(r, "2030-01-06T23:10", missed...)

	d = newDiary(t)
	r = d.deploy(skipping)
	d.tick(r, "2030-01-01T09:30")
	d.tick(r, "2030-01-01T15:10")
	d.tick(r, "2030-01-01T16:02", "01-01T16:00")
}

func TestAnIntervalStartsFromNowAndDoesNotDrift(t *testing.T) {
	t.Parallel()
	d := newDiary(t)
	r := d.deploy(runner.Schedule{Job: work.New(0), Every: 10 * time.Minute})
	d.tick(r, "2030-01-01T09:03")
	d.tick(r, "2030-01-01T09:12")
	d.tick(r, "2030-01-01T09:17", "01-01T09:13")
	d.tick(r, "2030-01-01T09:24", "01-01T09:23")
	d.tick(r, "2030-01-01T11:00", "01-01T10:53")
}

func TestATimeThatTheClocksSkipOrRepeatRunsOnce(t *testing.T) {
	t.Parallel()
	d := newDiary(t)
	r := d.deploy(runner.Schedule{Job: work.New(0), Cron: "30 2 * * *", Zone: "America/Los_Angeles"})
	d.tick(r, "2027-03-14T09:59")
	d.tick(r, "2027-03-14T10:00", "03-14T10:00")
	d.tick(r, "2027-03-14T10:31")

	d = newDiary(t)
	r = d.deploy(runner.Schedule{Job: work.New(0), Cron: "30 1 * * *", Zone: "America/Los_Angeles"})
	d.tick(r, "2027-11-07T08:29")
	d.tick(r, "2027-11-07T08:30", "11-07T08:30")
	d.tick(r, "2027-11-07T09:31")
}

func TestTwentyColdStartsFireOneJobAndItsFailureDoesNotEndTheSchedule(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	coldStarts := func(at string) (scheduled int) {
		setClock(t, q, at)
		var fleet []*invocation
		for range 20 {
			fleet = append(fleet, start(t, newRunner(t, q, runner.Config{}, hourly, runner.Handle(work, returning(job.Permanent(errBroken))))))
		}
		for _, inv := range fleet {
			scheduled += inv.wait().Scheduled
		}
		return scheduled
	}
	equal(t, "scheduled when new", coldStarts("2030-01-01T09:30:00Z"), 0)
	equal(t, "scheduled when due", coldStarts("2030-01-01T10:00:00Z"), 1)
	equal(t, "scheduled when next due", coldStarts("2030-01-01T11:00:00Z"), 1)
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Failed: 2})
}

func TestNoOverlapDropsARunWhileTheOneBeforeHasNotEnded(t *testing.T) {
	t.Parallel()
	exclusive, d := hourly, newDiary(t)
	exclusive.NoOverlap = true
	r := d.deploy(exclusive)
	d.tick(r, "2030-01-01T09:30")
	setClock(t, d.q, "2030-01-01T10:00:00Z")
	snoozing := newRunner(t, d.q, runner.Config{}, exclusive, runner.Handle(work, returning(job.Snooze(90*time.Minute))))
	equal(t, "counts", run(t, snoozing).Counts, runner.Counts{Scheduled: 1, Snoozed: 1})

	d.tick(r, "2030-01-01T11:00")
	setClock(t, d.q, "2030-01-01T11:45:00Z")
	equal(t, "counts", run(t, r).Counts, runner.Counts{Completed: 1})
	d.read++
	d.tick(r, "2030-01-01T12:00", "01-01T12:00")
}

func TestARunnerFiresOnlyItsOwnSchedulesAndErasesNoOthers(t *testing.T) {
	t.Parallel()
	d := newDiary(t)
	old, next := d.deploy(hourly), d.deploy(runner.Schedule{Name: "half past", Job: work.New(0), Cron: "30 * * * *"})
	d.tick(old, "2030-01-01T09:40")
	d.tick(next, "2030-01-01T09:41")
	d.tick(d.deploy(), "2030-01-01T10:35")
	d.tick(next, "2030-01-01T10:36", "01-01T10:30")
	d.tick(old, "2030-01-01T10:37", "01-01T10:00")
}

func TestAChangedExpressionTakesOverFromWhenTheOldOneWasLastSeen(t *testing.T) {
	t.Parallel()
	d := newDiary(t)
	old, next := d.deploy(hourly), d.deploy(runner.Schedule{Job: work.New(0), Cron: "0,30 * * * *"})
	d.tick(old, "2030-01-01T09:40")
	d.tick(next, "2030-01-01T09:59")
	d.tick(old, "2030-01-01T10:01", "01-01T10:00")
	d.tick(next, "2030-01-01T10:02")
	d.tick(next, "2030-01-01T10:30", "01-01T10:30")
}

func TestTwoDeploysThatDisagreeOnAnIntervalStillFireIt(t *testing.T) {
	t.Parallel()
	d := newDiary(t)
	deploys := []*runner.Runner{
		d.deploy(runner.Schedule{Job: work.New(0), Every: 5 * time.Minute}),
		d.deploy(runner.Schedule{Job: work.New(0), Every: 10 * time.Minute}),
	}
	for minute := range 32 {
		run(t, deploys[minute%2])
		skip(t, d.q, time.Minute)
	}
	if runs := len(d.all()); runs < 3 || runs > 6 {
		t.Fatalf("%d runs in half an hour; want from 3 to 6", runs)
	}
}

func TestAScheduleThatComesDueDuringAnInvocationIsFiredByIt(t *testing.T) {
	t.Parallel()
	q, held, fired := newQueue(t, queue.Config{}), newGate(), newGate()
	fired.open()
	enqueue(t, q, other.New(0))
	inv := start(t, newRunner(t, q, runner.Config{}, runner.Schedule{Job: work.New(0), Every: time.Second},
		runner.Handle(work, fired.handle), runner.Handle(other, held.handle)))
	fired.await(t, 2)
	held.open()
	equal(t, "scheduled", inv.wait().Scheduled, len(fired.all()))
}

func TestABadScheduleIsRefusedAtStartUp(t *testing.T) {
	t.Parallel()
	q, j := newQueue(t, queue.Config{}), work.New(0)
	for want, s := range map[string]runner.Option{
		"never comes":         runner.Schedule{Job: j, Cron: "0 0 30 2 *"},
		"five fields":         runner.Schedule{Job: j, Cron: "TZ=UTC"},
		"unknown time zone":   runner.Schedule{Job: j, Cron: "0 3 * * *", Zone: "Europe/Londno"},
		"not both":            runner.Schedule{Job: j, Cron: "0 3 * * *", Every: time.Hour},
		"from a second":       runner.Schedule{Job: j, Every: 30},
		"cannot have an id":   runner.Schedule{Job: j.ID("fixed"), Every: time.Hour},
		"kind: is missing":    runner.Schedule{Every: time.Hour},
		"name: too large":     runner.Schedule{Name: strings.Repeat("n", 250), Job: j, Every: time.Hour},
		"would drop the runs": runner.Schedule{Job: j, Every: time.Hour, NoOverlap: true, Missed: runner.CatchUp},
		"has this name":       runner.Options(hourly, hourly),
	} {
		if _, err := runner.New(q, runner.Config{}, s); err == nil {
			t.Errorf("no error; want %q", want)
		} else {
			contains(t, err.Error(), want)
		}
	}
}
