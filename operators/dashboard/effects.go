package dashboard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stintjobs/stint/idempotency"
)

var errNoLedger = errors.New("this dashboard has no ledger; set STINT_DATABASE_URL to see effects")

// sidePatience is how long a page about the queue waits for Postgres, or one about an effect for Redis, before it does without.
const sidePatience = 1500 * time.Millisecond

// doubts is the first 1,000 effects in doubt, or why they are unknown.
type doubts struct {
	effects []idempotency.Effect
	more    bool
	err     error
}

// lookForDoubts asks Postgres while the caller asks Redis, and returns a function that waits for the answer.
func (v *visit) lookForDoubts() func() doubts {
	if v.Ledger == nil {
		return func() doubts { return doubts{} }
	}
	found := make(chan doubts, 1)
	ctx, cancel := context.WithTimeout(v.ctx, sidePatience)
	go func() {
		defer cancel()
		page, err := v.Ledger.Effects(ctx, idempotency.Query{State: idempotency.StateInDoubt, Limit: 1000})
		found <- doubts{page.Effects, page.Next != "", err}
	}()
	return func() doubts { return <-found }
}

type effectTable struct {
	scope
	Effects []idempotency.Effect
	// Unsure means that there may be others, which were not read.
	Unsure bool
	pager
}

func (d doubts) table(s scope, matches func(idempotency.Effect) bool) effectTable {
	matching := slices.DeleteFunc(d.effects, func(e idempotency.Effect) bool { return !matches(e) })
	return effectTable{scope: s, Effects: matching, Unsure: d.more || d.err != nil}
}

type effectsView struct {
	effectTable
	State    idempotency.State
	States   []tab
	NoLedger bool
}

func (effectsView) Title() string { return "Effects" }

func effects(v *visit) (view, error) {
	if v.Ledger == nil {
		return effectsView{NoLedger: true}, nil
	}
	state := cmp.Or(idempotency.State(v.get("state")), idempotency.StateInDoubt)
	page, err := v.Ledger.Effects(v.ctx, idempotency.Query{State: state, Cursor: v.get("cursor"), Limit: 50})
	content := effectsView{State: state}
	content.effectTable = effectTable{scope: v.scope, Effects: page.Effects, pager: v.pager(page.Next, "effects", "state", string(state))}
	for _, s := range []idempotency.State{
		idempotency.StateInDoubt, idempotency.StateRunning, idempotency.StateRetrying, idempotency.StateRefused, idempotency.StateDone,
	} {
		content.States = append(content.States, tab{badgeOf(string(s)).Label, v.Link("effects", "state", string(s)), s == state})
	}
	return content, err
}

type effectView struct {
	scope
	Effect idempotency.Effect
	// Early means that its holder could still be at work, so "not happened" would be refused.
	Early bool
	// Retry is the job to retry, if the effect is done and its job is still failed.
	Retry string
	// Unsure means that its job could not be read.
	Unsure bool
}

func (e effectView) Title() string { return "Effect " + e.Effect.Operation + " " + e.Effect.Key }

func effect(v *visit) (view, error) {
	if v.Ledger == nil {
		return nil, errNoLedger
	}
	e, err := v.Ledger.Effect(v.ctx, v.get("operation"), v.get("key"))
	content := effectView{scope: v.scope, Effect: e, Early: e.State != idempotency.StateRefused && e.GoneAt.After(v.Now)}
	if e.State == idempotency.StateDone {
		ctx, cancel := context.WithTimeout(v.ctx, sidePatience)
		defer cancel()
		retry, err := v.find.ToRetry(ctx, e)
		content.Retry, content.Unsure = retry, err != nil
	}
	return content, err
}
