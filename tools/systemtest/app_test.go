package systemtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
)

// The app that every test here runs. The fixtures in testdata hold its jobs, so it may only grow.
var (
	plain  = job.Kind[work]("plain")
	entry  = job.Kind[work]("entry")  // guarded by a transaction
	charge = job.Kind[work]("charge") // keyed
	mail   = job.Kind[work]("mail")   // at most once
	batch  = job.Kind[items]("batch") // a fan-out
)

// No constraint, so that a repeated effect shows as a second row.
const appSchema = `CREATE TABLE entries (name text NOT NULL)`

type work struct {
	Name string `json:"name"`
	// Fails is how many tries end in an error, without their effect.
	Fails int `json:"fails,omitempty"`
	// Checked gives a mail a Check, so that it is never left in doubt.
	Checked bool   `json:"checked,omitempty"`
	Padding string `json:"padding,omitempty"`
}

type items struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
	// Slow is how many of the last items snooze once.
	Slow int `json:"slow,omitempty"`
}

type item struct {
	Name string `json:"name"`
	N    int    `json:"n"`
	Slow bool   `json:"slow,omitempty"`
}

// receiver is the world outside, which counts what reaches it.
type receiver struct {
	mu      sync.Mutex
	Tries   map[string]int  `json:"tries"`
	Effects map[string]int  `json:"effects"`
	Keys    map[string]bool `json:"keys"` // the idempotency keys that it has seen
}

func newReceiver() *receiver {
	return &receiver{Tries: map[string]int{}, Effects: map[string]int{}, Keys: map[string]bool{}}
}

var errRefused = errors.New("the receiver had a bad moment")

// receive makes w's effect, unless w is to fail or its idempotency key, if any, has been seen.
func (r *receiver) receive(w work, key string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.Fails > 0 {
		if r.Tries[w.Name]++; r.Tries[w.Name] <= w.Fails {
			return errRefused
		}
	}
	if !r.Keys[key] {
		r.Effects[w.Name]++
	}
	if key != "" {
		r.Keys[key] = true
	}
	return nil
}

func (r *receiver) count(name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Effects[name]
}

// all returns every effect, in Postgres or outside it, with how often it happened.
func (r *receiver) all(t testing.TB, ledger *idempotency.Ledger) map[string]int {
	t.Helper()
	rows, _ := ledger.Pool().Query(t.Context(), `SELECT name FROM entries`)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	check(t, err)
	r.mu.Lock()
	defer r.mu.Unlock()
	effects := maps.Clone(r.Effects)
	for _, name := range names {
		effects[name]++
	}
	return effects
}

func guard(operation string, w work) idempotency.Guard {
	return idempotency.Guard{Operation: operation, Key: w.Name, Input: w.Name, Timeout: 2 * time.Second, Grace: time.Millisecond}
}

func handlers(to *receiver, ledger *idempotency.Ledger) runner.Option {
	type none = idempotency.None
	return runner.Options(
		runner.HandleResult(plain, func(_ context.Context, w work) (string, error) { return w.Name, to.receive(w, "") }),
		runner.Handle(entry, func(ctx context.Context, w work) error {
			_, err := idempotency.InTx(ctx, ledger, guard("entry", w), func(ctx context.Context, tx pgx.Tx, _ none) (none, error) {
				_, err := tx.Exec(ctx, `INSERT INTO entries VALUES ($1)`, w.Name)
				return none{}, err
			})
			return err
		}),
		runner.Handle(charge, func(ctx context.Context, w work) error {
			_, err := idempotency.Keyed(ctx, ledger, guard("charge", w), func(_ context.Context, key string, _ none) (string, error) {
				return "receipt for " + w.Name, to.receive(w, key)
			})
			return err
		}),
		runner.Handle(mail, func(ctx context.Context, w work) error { return sendMail(ctx, to, ledger, w) }),
		fanout.HandleResult(batch, nextItems,
			func(_ context.Context, i item) (int, error) {
				w := work{Name: i.Name}
				if i.Slow {
					w.Fails = 1
				}
				if to.receive(w, "") != nil {
					return 0, job.Snooze(time.Minute)
				}
				return i.N, nil
			},
			func(ctx context.Context, args items, children *fanout.Children) error {
				var results []string
				for child, err := range children.All(ctx) {
					if err != nil {
						return err
					}
					results = append(results, string(child.Result))
				}
				return to.receive(work{Name: fmt.Sprint(args.Name, " joined ", results)}, "")
			},
			fanout.Window(4)),
		ledger.Upkeep(),
	)
}

func sendMail(ctx context.Context, to *receiver, ledger *idempotency.Ledger, w work) error {
	g := guard("mail", w)
	if w.Checked {
		g.Check = func(context.Context) (idempotency.Answer, error) {
			if to.count(w.Name) > 0 {
				return idempotency.Happened, nil
			}
			return idempotency.NotHappened, nil
		}
	}
	_, err := idempotency.AtMostOnce(ctx, ledger, g, func(_ context.Context, mark func() error) (none idempotency.None, _ error) {
		if err := mark(); err != nil {
			return none, err
		}
		return none, to.receive(w, "")
	})
	return err
}

func nextItems(_ context.Context, args items, after item) (page []item, _ error) {
	for n := after.N + 1; n <= min(after.N+3, args.Count); n++ {
		page = append(page, item{Name: fmt.Sprint(args.Name, " ", n), N: n, Slow: n > args.Count-args.Slow})
	}
	return page, nil
}

// effects names what a whole fan-out does.
func (args items) effects() (names []string) {
	var results []int
	for n := 1; n <= args.Count; n++ {
		names, results = append(names, fmt.Sprint(args.Name, " ", n)), append(results, n)
	}
	return append(names, fmt.Sprint(args.Name, " joined ", results))
}
