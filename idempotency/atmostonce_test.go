package idempotency_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/internal/crash"
)

func TestKillAfterTheMarkIsInDoubtAndNeverRepeated(t *testing.T) {
	t.Parallel()
	for step, effects := range map[crash.Step]int{crash.AfterMark: 0, crash.AfterEffect: 1} {
		t.Run(string(step), func(t *testing.T) {
			f := setup(t)
			f.kill(step, (*fixture).atMostOnce, reminder("1"))
			f.skipAhead(f.wantErr(idempotency.ErrBusy, free)(f.atMostOnce(f.job(), reminder("1"), f.send)))
			f.wantState("1", idempotency.StateInDoubt) // whether or not the job comes back
			f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.job(), reminder("1"), f.send))
			f.want(effects, 1)
		})
	}
}

func TestErrorAfterTheMarkIsInDoubt(t *testing.T) {
	f := setup(t)
	f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.job(), reminder("1"), failWith(fmt.Errorf("\x00\xff %w", errProvider))))
	f.wantState("1", idempotency.StateInDoubt)
	_, err := f.atMostOnce(f.job(), reminder("1"), f.send)
	if !strings.Contains(fmt.Sprint(err), "\x00\xff the provider said no") {
		t.Fatalf("got %v", err)
	}
	f.want(0, 1)
}

func TestNothingIsWrittenBeforeTheMark(t *testing.T) {
	f := setup(t)
	run := func(ctx context.Context, do func(context.Context, func() error) (string, error)) (outcome, error) {
		return idempotency.AtMostOnce(ctx, f.Ledger, reminder("1"), do)
	}
	f.wantErr(errProvider, spends)(run(f.job(), func(context.Context, func() error) (string, error) { return "", errProvider }))

	ctx, cancel := context.WithCancel(f.job())
	f.wantErr(context.Canceled, spends)(run(ctx, func(ctx context.Context, mark func() error) (string, error) {
		cancel()
		<-ctx.Done()
		return "", mark()
	}))

	var kept func() error
	_, err := run(f.job(), func(_ context.Context, mark func() error) (string, error) { kept = mark; return "", nil })
	if !strings.Contains(fmt.Sprint(err), "without calling mark") || kept() == nil {
		t.Fatalf("got %v, or a mark after the effect's end", err)
	}

	g := reminder("1")
	g.Timeout = time.Millisecond
	_, err = idempotency.AtMostOnce(f.job(), f.Ledger, g, func(ctx context.Context, mark func() error) (string, error) {
		<-ctx.Done()
		return "", mark()
	})
	if !strings.Contains(fmt.Sprint(err), "used up its timeout") || f.count("stint_effects") != 0 {
		t.Fatalf("got %v, or a row", err)
	}
	f.want(0, 0)
}

func checked(answer idempotency.Answer) idempotency.Guard {
	g := reminder("1")
	g.Check = answers(answer)
	return g
}

func TestCheckSettlesWhatHappened(t *testing.T) {
	f := setup(t)
	g := checked(idempotency.Happened)
	f.kill(crash.AfterEffect, (*fixture).atMostOnce, g)
	f.skipAhead(15 * time.Second)
	f.wantState("1", idempotency.StateRetrying)
	f.wantOutcome(outcome{Replayed: true})(f.atMostOnce(f.job(), g, f.send))
	f.wantState("1", idempotency.StateDone)

	g.Key, g.Mark = "2", reminder("2").Mark
	f.wantOutcome(outcome{})(f.atMostOnce(f.job(), g, failWith(errProvider)))
	f.wantState("2", idempotency.StateDone)
	f.want(1, 2)
}

func TestNotHappenedCountsOnlyAfterTheDeadlineAndGrace(t *testing.T) {
	f := setup(t)
	g := checked(idempotency.NotHappened)
	g.Grace = time.Hour
	f.kill(crash.AfterMark, (*fixture).atMostOnce, g)
	f.skipAhead(time.Hour) // The holder had a minute.
	wait := f.wantErr(idempotency.ErrBusy, free)(f.atMostOnce(f.job(), g, f.send))
	f.want(0, 1)
	f.skipAhead(wait)
	f.wantOutcome(sent)(f.atMostOnce(f.job(), g, f.send))
	f.want(1, 1)
}

func TestAmbiguousErrorWithACheckSpendsAnAttempt(t *testing.T) {
	f := setup(t)
	g := checked(idempotency.NotHappened)
	f.skipAhead(f.wantErr(errProvider, spends)(f.atMostOnce(f.job(), g, failWith(errProvider))) + time.Second)
	f.wantState("1", idempotency.StateRetrying)
	last := newJob("job-1")
	last.last = true
	f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.in(last), g, failWith(errProvider)))
	f.wantState("1", idempotency.StateInDoubt)
}

func TestCheckWithoutAnAnswerLeavesTheDoubt(t *testing.T) {
	f := setup(t)
	g := checked(idempotency.Unknown)
	f.kill(crash.AfterMark, (*fixture).atMostOnce, g)
	f.skipAhead(2 * time.Minute)

	broken := reminder("1")
	broken.Check = func(context.Context) (idempotency.Answer, error) { return idempotency.NotHappened, errProvider }
	f.wantErr(errProvider, spends)(f.atMostOnce(f.job(), broken, f.send))
	f.wantState("1", idempotency.StateRetrying)

	f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.job(), g, f.send))
	f.wantState("1", idempotency.StateInDoubt)
	f.want(0, 1)
}

func TestThawedHolderSettlesItsOwnDoubt(t *testing.T) {
	f := setup(t)
	thaw := f.freeze(f.job(), (*fixture).atMostOnce, reminder("1"), f.send)
	f.skipAhead(15 * time.Second)
	f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.job(), reminder("1"), f.send))
	f.wantOutcome(sent)(thaw())
	f.wantState("1", idempotency.StateDone)
	f.want(1, 1)
}
