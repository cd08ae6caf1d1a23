package runner

import (
	"log/slog"
	"sort"
	"strings"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// account counts, logs and announces the tasks that an exchange has settled.
func (v *visit) account(tasks []*task, reply *store.Exchanged) {
	inv := v.inv
	logger, verbose := inv.config.Logger, inv.config.Logger.Enabled(inv.calls, slog.LevelDebug)
	var records []job.Record
	for _, t := range tasks {
		verdict := t.outcome.verdict
		// Overruled is in order, like the tasks.
		if i := sort.Search(len(reply.Overruled), func(i int) bool { return reply.Overruled[i].Seq > t.Seq }); i > 0 && reply.Overruled[i-1].Holds(t.Seq) {
			verdict = reply.Overruled[i-1].Verdict
		}
		v.report.count(verdict, t.outcome.ending == job.EndStalled)
		if verbose || verdict != store.Completed {
			t.log(logger, verdict)
		}
		if len(inv.hooks) > 0 && (verdict == store.Completed || verdict == store.Failed || verdict == store.Retried) {
			records = append(records, t.settled(reply.Now))
		}
	}
	inv.tell.send(inv, records)

	if v.report.Recovered += reply.Recovered; reply.Recovered > 0 {
		logger.WarnContext(inv.calls, "recovered the jobs of an invocation that died", "queue", v.queue.Name(), "jobs", reply.Recovered, "request_id", inv.id)
	}
	if !reply.Open {
		v.report.Waiting, v.report.FailedKept, v.report.OldestWaitingMS = reply.Waiting, reply.Failed, 0
		if reply.Oldest != 0 {
			v.report.OldestWaitingMS = int64(reply.Now - reply.Oldest)
		}
	}
	if reply.Unannounced {
		v.announceCancelled()
	}
}

// announceCancelled goes on while the invocation has nothing else to do, and else takes one page per exchange.
func (v *visit) announceCancelled() {
	for more := true; more && v.inv.handlers.Err() == nil && !v.inv.hooksBehind(); more = more && !v.lock.open {
		jobs, unannounced, err := v.store.Announce(v.inv.calls)
		if err != nil {
			v.inv.errs = append(v.inv.errs, v.explain(err))
			return
		}
		v.inv.tell.send(v.inv, v.store.Records(jobs))
		if more = unannounced; len(v.inv.visits) == 1 && !v.lock.open {
			v.inv.tell.wait(v.inv.handlers)
		}
	}
}

// settled returns the job's record as Redis now holds it.
func (t *task) settled(now store.Time) job.Record {
	state := job.State(t.outcome.verdict)
	if t.outcome.verdict == store.Retried {
		if state = job.Waiting; t.outcome.delay.Milliseconds() > 0 {
			state, now = job.Delayed, now+store.Time(store.Millis(t.outcome.delay))
		}
	}
	return t.RecordAs(t.visit.queue.Name(), state, now, t.Note().With(t.entry()))
}

func (t *task) log(logger *slog.Logger, verdict store.Verdict) {
	level, reason := slog.LevelDebug, t.outcome.err
	switch verdict {
	case store.Lost:
		level, reason = slog.LevelError, "its record was deleted from Redis"
	case store.Failed:
		level = slog.LevelError
	case store.Retried, store.CutOff:
		level = slog.LevelWarn
	case store.Cancelled:
		level = slog.LevelInfo
	}
	ctx := t.visit.inv.calls
	if !logger.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("queue", t.visit.queue.Name()), slog.String("job_id", t.ID), slog.String("kind", t.Kind),
		slog.Int("attempt", t.Note().Spent()+1), slog.String("request_id", t.visit.inv.id), slog.Int64("duration_ms", t.outcome.took.Milliseconds()),
	}
	if strings.Contains(reason, undecodable) {
		reason = undecodable
	}
	if reason != "" {
		attrs = append(attrs, slog.String("error", reason))
	}
	logger.LogAttrs(ctx, level, "job "+string(verdict), attrs...)
}
