package runnertest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/stintjobs/stint/dev/diff"
	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/runnertest"
)

type none = idempotency.None

var remind = job.Kind[int]("remind")

const markSQL = `UPDATE documents SET reminded = true WHERE id = $1 AND NOT reminded`

// app has three documents, and a provider that honours any key but the empty one.
type app struct {
	*runnertest.Harness
	ledger *idempotency.Ledger
	pool   *pgxpool.Pool
	sent   map[int]int
	keys   map[string]bool
}

func newApp(h *runnertest.Harness) *app {
	h.Exec(`CREATE TABLE documents (id int PRIMARY KEY, reminded bool NOT NULL DEFAULT false, credit int NOT NULL DEFAULT 0);
		INSERT INTO documents VALUES (1), (2), (3)`)
	return &app{h, h.Ledger(), h.Pool(), map[int]int{}, map[string]bool{}}
}

func (a *app) send(id int, key string) {
	if key == "" || !a.keys[key] {
		a.sent[id]++
	}
	a.keys[key] = true
}

func guard(id int) idempotency.Guard {
	return idempotency.Guard{
		Operation: "reminder", Key: fmt.Sprint(id),
		Mark: idempotency.SQL(markSQL, id), Undo: idempotency.SQL(`UPDATE documents SET reminded = false WHERE id = $1`, id),
	}
}

func (a *app) unguarded(_ context.Context, id int) error {
	a.send(id, "")
	return nil
}

func (a *app) bareUpdate(ctx context.Context, id int) error {
	tag, err := a.pool.Exec(ctx, markSQL, id)
	if tag.RowsAffected() == 1 {
		a.send(id, "")
	}
	return err
}

func (a *app) inTx(ctx context.Context, id int) error {
	_, err := idempotency.InTx(ctx, a.ledger, guard(id), func(ctx context.Context, tx pgx.Tx, _ none) (none, error) {
		_, err := tx.Exec(ctx, `UPDATE documents SET credit = credit + 1 WHERE id = $1`, id)
		return none{}, err
	})
	return err
}

func (a *app) keyed(ctx context.Context, id int) error {
	_, err := idempotency.Keyed(ctx, a.ledger, guard(id), func(_ context.Context, key string, _ none) (none, error) {
		a.send(id, key)
		return none{}, nil
	})
	return err
}

func (a *app) atMostOnce(ctx context.Context, id int) error { return a.sendOnce(ctx, id, guard(id)) }

func (a *app) checked(ctx context.Context, id int) error {
	g := guard(id)
	g.Check = func(context.Context) (idempotency.Answer, error) {
		if a.sent[id] > 0 {
			return idempotency.Happened, nil
		}
		return idempotency.NotHappened, nil
	}
	return a.sendOnce(ctx, id, g)
}

func (a *app) sendOnce(ctx context.Context, id int, g idempotency.Guard) error {
	_, err := idempotency.AtMostOnce(ctx, a.ledger, g, func(_ context.Context, mark func() error) (none, error) {
		err := mark()
		if err == nil {
			a.send(id, "")
		}
		return none{}, err
	})
	return err
}

// The bare UPDATE in its other forms, which lose the mail just the same.

func (a *app) bareReturning(ctx context.Context, id int) error {
	err := a.pool.QueryRow(ctx, `WITH marked AS (`+markSQL+` RETURNING id) SELECT id FROM marked`, id).Scan(&id)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return errors.Join(err, a.unguarded(ctx, id))
}

func (a *app) bareBatch(ctx context.Context, id int) error {
	var batch pgx.Batch
	batch.Queue(markSQL, id)
	results := a.pool.SendBatch(ctx, &batch)
	tag, _ := results.Exec()
	err := results.Close()
	if tag.RowsAffected() == 1 {
		a.send(id, "")
	}
	return err
}

// deferredUndo would be safe, if a killed process ran its deferred calls.
func (a *app) deferredUndo(ctx context.Context, id int) error {
	defer func() {
		if a.sent[id] == 0 {
			_, _ = a.pool.Exec(context.WithoutCancel(ctx), `UPDATE documents SET reminded = false`)
		}
	}()
	return a.bareUpdate(ctx, id)
}

// sendThenCommit has no deferred rollback, so only the closed connection frees its row.
func (a *app) sendThenCommit(ctx context.Context, id int) error {
	tx, err := a.pool.Begin(ctx)
	if err != nil {
		return err
	}
	if tag, _ := tx.Exec(ctx, markSQL, id); tag.RowsAffected() == 1 {
		a.send(id, "")
		runnertest.Step(ctx, "after the send")
	}
	return tx.Commit(ctx)
}

func (a *app) sendThenUpdate(ctx context.Context, id int) error {
	var reminded bool
	if err := a.pool.QueryRow(ctx, `SELECT reminded FROM documents WHERE id = $1`, id).Scan(&reminded); err != nil || reminded {
		return err
	}
	a.send(id, "")
	_, err := a.pool.Exec(ctx, markSQL, id)
	return err
}

func (a *app) sendThenMark(ctx context.Context, id int) error {
	_, err := idempotency.AtMostOnce(ctx, a.ledger, guard(id), func(_ context.Context, mark func() error) (none, error) {
		a.send(id, "")
		return none{}, mark()
	})
	return err
}

// stepOf is the name of the step at which this run dies.
func stepOf(parent, t *testing.T) string {
	if t == parent {
		return "no death"
	}
	return strings.ReplaceAll(strings.TrimPrefix(t.Name(), parent.Name()+"/"), "_", " ")
}

func TestDieAtEachStep(t *testing.T) {
	t.Parallel()
	const once, twice, lost = "1 completed", "2 completed", "0 completed"
	const claim, mark, effect, settle = "after the claim #1", "after a mark #1", "after the effect #1", "before the settle #1"
	const beforeSQL, beforeMark, beforeCommit = "before a statement #1", "before a mark #1", "before COMMIT #1"
	const doubted = "1 failed in doubt"
	type outcomes = map[string]string // by step: the count of effects, and the job's state
	for name, c := range map[string]struct {
		handler func(*app, context.Context, int) error
		want    outcomes
	}{
		"no guard":       {(*app).unguarded, outcomes{claim: once, settle: twice}},
		"bare UPDATE":    {(*app).bareUpdate, outcomes{claim: once, beforeSQL: once, "after UPDATE #1": lost, settle: once}},
		"bare RETURNING": {(*app).bareReturning, outcomes{claim: once, beforeSQL: once, "after SELECT #1": lost, settle: once}},
		"bare batch":     {(*app).bareBatch, outcomes{claim: once, beforeSQL: once, "after a batch #1": lost, settle: once}},
		"deferred undo":  {(*app).deferredUndo, outcomes{claim: once, beforeSQL: once, "after UPDATE #1": lost, settle: once}},
		"send then commit": {(*app).sendThenCommit, outcomes{
			claim: once, beforeSQL: once, "after the send #1": twice, beforeCommit: twice, "after COMMIT #1": once, settle: once,
		}},
		"send then UPDATE": {(*app).sendThenUpdate, outcomes{
			claim: once, beforeSQL: once, "after SELECT #1": once, "before a statement #2": twice, "after UPDATE #1": once, settle: once,
		}},
		"send then mark": {(*app).sendThenMark, outcomes{claim: once, beforeMark: twice, mark: doubted, effect: doubted, settle: once}},
		"InTx":           {(*app).inTx, outcomes{claim: once, beforeSQL: once, effect: once, beforeCommit: once, "after COMMIT #1": once, mark: once, settle: once}},
		"Keyed":          {(*app).keyed, outcomes{claim: once, beforeMark: once, mark: once, effect: once, settle: once}},
		"with Check":     {(*app).checked, outcomes{claim: once, beforeMark: once, mark: once, effect: once, settle: once}},
		"AtMostOnce":     {(*app).atMostOnce, outcomes{claim: once, beforeMark: once, mark: "0 failed in doubt", effect: doubted, settle: once}},
	} {
		t.Run(name, func(parent *testing.T) {
			parent.Parallel()
			got := outcomes{}
			runnertest.DieAtEachStep(parent, func(t *testing.T, h *runnertest.Harness) {
				a := newApp(h)
				h.Use(runner.Handle(remind, func(ctx context.Context, id int) error { return c.handler(a, ctx, id) }))
				record := h.Wait(h.Enqueue(remind.New(1)))

				var credit int
				ok(t, a.pool.QueryRow(t.Context(), `SELECT credit FROM documents WHERE id = 1`).Scan(&credit))
				inDoubt, err := a.ledger.CountInDoubt(t.Context())
				ok(t, err)
				got[stepOf(parent, t)] = fmt.Sprint(a.sent[1]+credit, " ", record.State, strings.Repeat(" in doubt", inDoubt))
				if t != parent && record.History[0].Ending != job.EndKilled {
					t.Errorf("the queue did not see a kill: %+v", record.History)
				}
			})
			c.want["no death"] = once
			same(parent, c.want, got)
		})
	}
}

func TestDieAtEachStepOfAFanOut(t *testing.T) {
	t.Parallel()
	all := job.Kind[none]("all")
	parent, pages := t, 0
	runnertest.DieAtEachStep(t, func(t *testing.T, h *runnertest.Harness) {
		a := newApp(h)
		h.Use(fanout.Handle(all, func(ctx context.Context, _ none, after int) ([]int, error) {
			rows, _ := a.pool.Query(ctx, `SELECT id FROM documents WHERE id > $1 ORDER BY id LIMIT 2`, after)
			return pgx.CollectRows(rows, pgx.RowTo[int])
		}, a.keyed, nil))

		record := h.Wait(h.Enqueue(all.New(none{})))
		same(t, job.Completed, record.State)
		same(t, &job.Children{Made: 3, Completed: 3, AllMade: true}, record.Children)
		same(t, map[int]int{1: 1, 2: 1, 3: 1}, a.sent)
		if strings.HasPrefix(stepOf(parent, t), "between pages") {
			pages++
		}
	})
	same(t, 3, pages) // of two items, of one, and of none
}

func TestDrainCarriesOnAfterADeath(t *testing.T) {
	t.Parallel()
	runnertest.DieAtEachStep(t, func(t *testing.T, h *runnertest.Harness) {
		a := newApp(h)
		h.Use(runner.Handle(remind, a.keyed))
		h.Enqueue(remind.New(1))
		same(t, 1, h.Drain().Completed)
	})
}

func TestDutiesOfTheRunnerAreNoSteps(t *testing.T) {
	t.Parallel()
	runs := 0
	runnertest.DieAtEachStep(t, func(_ *testing.T, h *runnertest.Harness) {
		runs++
		pool := h.Pool()
		h.Use(runner.Handle(remind, succeed), runner.BeforeFunc(func(ctx context.Context, _ []*queue.Queue) error {
			_, err := pool.Exec(ctx, `SELECT 1`)
			return err
		}))
		h.Wait(h.Enqueue(remind.New(1)))
	})
	same(t, 3, runs) // without a death, after the claim and before the settle
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if d := diff.Of(want, got); d != "" {
		t.Errorf("-want +got:\n%s", d)
	}
}
