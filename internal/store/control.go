package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stintjobs/stint/runner/job"
)

var (
	controlScript   = newScript("control")
	bulkScript      = newScript("bulk")
	sweepScript     = newScript("sweep")
	configureScript = newScript("configure")
	skipScript      = newScript("skip")
)

// Why an action was not done. Package queue documents them.
var (
	ErrNotFound   = errors.New("no such job")
	ErrWrongState = errors.New("wrong state")
)

// Action is something that a caller does to jobs; see lua/lib/actions.lua.
type Action string

// The actions.
const (
	Cancel  Action = "cancel"
	Retry   Action = "retry"
	Promote Action = "promote"
	Delete  Action = "delete"
)

type outcome struct {
	Now     Time   `msgpack:"now"`
	Result  string `msgpack:"result"`
	State   string `msgpack:"state"`
	Count   int    `msgpack:"count"`
	Total   int    `msgpack:"total"` // the jobs that were in the state
	More    bool   `msgpack:"more"`
	Pending bool   `msgpack:"pending"` // a parent's children are still being worked through
}

// Control does an action to one job, and to its children.
func (q *Queue) Control(ctx context.Context, action Action, id string) error {
	reply, _, err := transition[outcome](ctx, q, controlScript, &struct {
		Caller `msgpack:",inline"`
		Action Action `msgpack:"action"`
		ID     string `msgpack:"id"`
	}{Action: action, ID: id})
	switch {
	case err != nil:
		return err
	case reply.Result == "missing":
		return notFound(id)
	case reply.Result == "refused":
		return fmt.Errorf("%w: job %q is %s", ErrWrongState, id, stateOf(reply.State))
	}
	return q.sweep(ctx, reply.Pending)
}

func notFound(id string) error { return fmt.Errorf("%w: %.256q", ErrNotFound, id) }

// Bulk does an action to all jobs in a state, a chunk per script, and returns how many there were.
// Jobs that end after it began are left alone, except by Delete.
func (q *Queue) Bulk(ctx context.Context, action Action, state job.State, kind string) (int, error) {
	return q.bulk(ctx, action, stateCodes[state], kind)
}

// FreeIDs frees the ids of jobs that retention has dropped.
func (q *Queue) FreeIDs(ctx context.Context) error {
	_, err := q.bulk(ctx, Delete, "t", "")
	return err
}

func (q *Queue) bulk(ctx context.Context, action Action, state, kind string) (count int, err error) {
	request := struct {
		Caller `msgpack:",inline"`
		Action Action `msgpack:"action"`
		State  string `msgpack:"state"`
		Kind   string `msgpack:"kind"`
		Before Time   `msgpack:"before,omitempty"`
	}{Action: action, State: state, Kind: kind}
	for atFirst := 0; ; {
		reply, _, err := transition[outcome](ctx, q, bulkScript, &request)
		count += reply.Count
		if err == nil {
			err = q.sweep(ctx, reply.Pending)
		}
		// Jobs that keep coming back, as a snoozing one does, do not keep it going.
		if err != nil || !reply.More || action == Promote && count >= cmp.Or(atFirst, reply.Total) {
			return count, err
		}
		atFirst = cmp.Or(atFirst, reply.Total)
		if request.Before == 0 && action != Delete {
			request.Before = reply.Now
		}
	}
}

func (q *Queue) sweep(ctx context.Context, pending bool) error {
	for pending {
		reply, _, err := transition[outcome](ctx, q, sweepScript, new(Caller))
		if err != nil {
			return err
		}
		pending = reply.Pending
	}
	return nil
}

type setting struct {
	Caller  `msgpack:",inline"`
	Scope   string `msgpack:"scope"`
	Setting string `msgpack:"setting"`
	Paused  bool   `msgpack:"paused,omitempty"`
	Limit   *Limit `msgpack:"limit,omitempty"`
}

// SetPaused pauses or resumes a scope.
func (q *Queue) SetPaused(ctx context.Context, scope string, paused bool) error {
	_, _, err := transition[outcome](ctx, q, configureScript, &setting{Scope: scope, Setting: "paused", Paused: paused})
	return err
}

// SetLimit stores a scope's limit, or clears it if limit is nil.
func (q *Queue) SetLimit(ctx context.Context, scope string, limit *Limit) error {
	_, _, err := transition[outcome](ctx, q, configureScript, &setting{Scope: scope, Setting: "limit", Limit: limit})
	return err
}

// Skip moves the queue's clock forward. It is for tests: it also ends locks.
func (q *Queue) Skip(ctx context.Context, d time.Duration) error {
	_, _, err := transition[outcome](ctx, q, skipScript, &struct {
		Caller `msgpack:",inline"`
		ByMS   int64 `msgpack:"by"`
	}{ByMS: Millis(d)})
	return err
}
