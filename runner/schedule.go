package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stintjobs/stint/internal/calendar"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// Schedule enqueues a job at set times. Whichever invocation first finds it due fires it, once.
// A new schedule starts from now. The job's record has the time in ScheduledFor.
type Schedule struct {
	// Name identifies the schedule across deploys. The default is the job's kind.
	Name string
	// Job is what is enqueued each time. It must have no id, delay or time of its own.
	Job job.Job

	// Cron is a crontab expression such as "0 3 * * *", in Zone, such as "Europe/London" (UTC if empty).
	Cron, Zone string
	// Every is an interval of a second or more, in place of Cron.
	Every time.Duration

	// Missed says what to do about times that passed while no invocation came.
	Missed Missed
	// NoOverlap drops a run while the job of the one before has not ended.
	NoOverlap bool
}

// Missed is what a schedule does after a gap.
type Missed int

const (
	// RunOnce runs the last time that was missed, and no other.
	RunOnce Missed = iota
	// CatchUp runs every time that was missed, oldest first.
	CatchUp
	// Skip runs no time that is more than three minutes past.
	Skip
)

const (
	// Minute ticks can be two minutes apart.
	onTime = 3 * time.Minute
	// A schedule catches up by this many jobs per script.
	catchUpChunk = 50
)

type schedule struct {
	Schedule
	job  job.Spec
	cron *calendar.Cron
	spec string // changes whenever the times do
}

func (s Schedule) apply(_ *Runner, on *served) error {
	parsed, err := s.parse()
	if err == nil && on.schedules[parsed.Name] != nil {
		err = errors.New("another schedule has this name")
	}
	if err != nil {
		return fmt.Errorf("schedule %q: %w", parsed.Name, err)
	}
	on.schedules[parsed.Name], on.scheduleSpecs[parsed.Name] = parsed, parsed.spec
	return nil
}

func (s Schedule) parse() (*schedule, error) {
	spec, err := s.Job.Spec()
	s.Name = cmp.Or(s.Name, spec.Kind)
	parsed := &schedule{Schedule: s, job: spec}
	switch {
	case err != nil:
		return parsed, err
	case spec.ID != "" || spec.Delay != 0 || !spec.At.IsZero():
		return parsed, errors.New("its job cannot have an id, a delay or a time")
	case s.Missed < RunOnce || s.Missed > Skip:
		return parsed, errors.New("set Missed to RunOnce, CatchUp or Skip")
	case s.NoOverlap && s.Missed == CatchUp:
		return parsed, errors.New("NoOverlap would drop the runs that CatchUp makes; for a job that is no fan-out, limit the kind's concurrency to 1 instead")
	case s.Every != 0 && (s.Cron != "" || s.Zone != ""):
		return parsed, errors.New("set Cron and Zone, or Every, not both")
	case s.Every != 0 && (s.Every < time.Second || s.Every > job.MaxDelay):
		return parsed, errors.New("the interval must be from a second to 10 years")
	case s.Every != 0:
		parsed.Every = s.Every.Truncate(time.Millisecond)
		parsed.spec = "every " + parsed.Every.String()
	default:
		parsed.spec = strings.Join(strings.Fields(s.Cron), " ") + " " + cmp.Or(s.Zone, "UTC")
		parsed.cron, err = calendar.Parse(s.Cron, s.Zone)
	}
	return parsed, cmp.Or(err, job.CheckName("name", parsed.jobID(time.Now().Truncate(time.Second).Add(time.Millisecond))))
}

// jobID is the same for one name and time, so that two deploys which differ in the expression still fire it once.
func (s *schedule) jobID(at time.Time) string {
	return s.Name + "@" + at.UTC().Format(time.RFC3339Nano)
}

// after returns the time that follows one at which the schedule was due or was first seen.
func (s *schedule) after(t time.Time) time.Time {
	if s.cron != nil {
		return s.cron.Next(t)
	}
	return t.Add(s.Every)
}

// latest returns the last due time up to now, given one that is no later.
func (s *schedule) latest(due, now time.Time) time.Time {
	if s.cron == nil {
		return due.Add(now.Sub(due).Truncate(s.Every))
	}
	// Looking back ever further finds a recent time without walking through a long gap.
	for back := time.Minute; now.Add(-back).After(due); back *= 2 {
		if recent := s.cron.Next(now.Add(-back)); !recent.After(now) {
			due = recent
		}
	}
	for next := s.cron.Next(due); !next.After(now); next = s.cron.Next(due) {
		due = next
	}
	return due
}

// firing works out what is due of a schedule, from what Redis has stored of it.
func (s *schedule) firing(stored store.Schedule, now time.Time) store.Firing {
	due, since := stored.Next.Time(), cmp.Or(stored.Since.Time(), now)
	if stored.Spec != s.spec {
		// An interval keeps its beat, or two deploys that differ in it would restart it for ever.
		if due = cmp.Or(stored.Checked.Time(), now); s.cron == nil {
			due = s.latest(since, due)
		}
		due = s.after(due)
	}
	if s.Missed != CatchUp && !due.After(now) {
		due = s.latest(due, now)
	}
	var chunk store.Chunk
	for spec := s.job; !due.After(now) && chunk.Len() < catchUpChunk && chunk.Fits(&spec); due = s.after(due) {
		if spec.ID = s.jobID(due); s.Missed != Skip || now.Sub(due) <= onTime {
			chunk.Add(&spec, "", store.Origin{ScheduledFor: store.Time(due.UnixMilli())})
		}
	}
	return store.Firing{
		Name: s.Name, Spec: s.spec, Kind: s.job.Kind, Since: store.Time(since.UnixMilli()), Was: stored.Next, Next: store.Time(due.UnixMilli()),
		Exclusive: s.NoOverlap, Jobs: &chunk,
	}
}

// fireSchedules fires the schedules that an exchange found due. If that fails, they stay due for the next invocation.
func (v *visit) fireSchedules(ctx context.Context) error {
	var firings []store.Firing
	next := v.scheduleAt
	for _, stored := range v.last.Schedules {
		firing := v.schedules[stored.Name].firing(stored, v.last.Now.Time())
		firings, next = append(firings, firing), sooner(next, firing.Next)
	}
	fired, err := v.store.Fire(ctx, firings)
	if err != nil {
		return fmt.Errorf("firing schedules: %w", err)
	}
	v.report.Scheduled, v.scheduleAt = v.report.Scheduled+fired, next
	// What was just fired should run in this invocation, even if that has found nothing else and let its lock go.
	v.askAgain = v.askAgain || fired > 0 || v.scheduleAt <= v.last.Now+store.Time(v.lingerMS(time.Now()))
	return nil
}
