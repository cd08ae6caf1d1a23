// Package upgrade converts a queue from format 1. No other code knows that format.
//
// First old runners are kept from claiming, and those that hold jobs are waited for. Then the version goes to 1.5,
// which refuses all old code and lets new code only enqueue. From there on the conversion is a series of steps.
// Each reads a chunk, builds format 2's bytes in Go, and stores them together with where the next step starts.
// The last step sets the version to 2.
package upgrade

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/stintjobs/stint/internal/store"
)

var (
	//go:embed lua/freeze.lua
	freezeSource string
	//go:embed lua/read.lua
	readSource string
	//go:embed lua/write.lua
	writeSource string

	freezeScript = store.NewExtension(freezeSource)
	readScript   = store.NewExtension(readSource)
	writeScript  = store.NewExtension(writeSource)
)

// An upgrader looks this often at the old locks that it waits for, or at another upgrader that is ahead of it.
const lookEvery = 100 * time.Millisecond

// OldKeys returns the keys that only format 1 has.
func OldKeys(queue string) []string {
	prefix := "stint:{" + queue + "}:"
	return []string{prefix + "index", prefix + "invocations", prefix + "minutes"}
}

// Needed reports whether a queue has yet to be upgraded. It changes nothing.
func Needed(ctx context.Context, q *store.Queue) (bool, error) {
	u := &upgrader{q: q}
	err := u.look(ctx)
	return err == nil && !u.format.current(), err
}

// Run upgrades a queue, if it needs that, and returns when it is done or ctx has ended.
// The next call goes on from there. Any number of callers may run it at once.
func Run(ctx context.Context, q *store.Queue) error {
	u := &upgrader{q: q}
	err := u.look(ctx)
	for err == nil && !u.format.current() {
		if u.format.Version == 1 {
			err = u.freeze(ctx)
		} else if err = u.advance(ctx); errors.Is(err, errOvertaken) {
			err = u.standBy(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("upgrade queue %q: %w", q.Settings().Name, err)
	}
	return nil
}

// format is the row of that name. While a queue is converted it also says how far that has come.
type format struct {
	Version float64 `msgpack:"version"`
	// Step is a random token that every write replaces, so that a step counts only if nothing was stored since its reads.
	Step     string   `msgpack:"step"`
	Progress progress `msgpack:"progress"`
	// FrozenAt is when old code was shut out, and Ticket is the last that a new producer had got by then.
	FrozenAt store.Time `msgpack:"frozenAt"`
	Ticket   int64      `msgpack:"ticket"`
}

// A queue that has no version is empty.
func (f *format) current() bool { return f.Version == 0 || f.Version >= store.Format }

// errOvertaken means that another upgrader has stored the step that this one was working on.
var errOvertaken = errors.New("another upgrader is ahead")

type upgrader struct {
	q      *store.Queue
	format format // as Redis last showed it
}

// call runs a script whose reply has the row format.
func (u *upgrader) call(ctx context.Context, script store.Extension, request any) ([][]string, error) {
	var reply struct {
		Format format `msgpack:"format"`
	}
	lists, err := script.Run(ctx, u.q, OldKeys(u.q.Settings().Name), request, &reply)
	if err == nil {
		u.format = reply.Format
	}
	return lists, err
}

func (u *upgrader) look(ctx context.Context) error {
	_, err := u.call(ctx, readScript, &read{})
	return err
}

// The store's scripts want to know their caller. These leave no receipt, so all upgraders can be the same one.
var caller = store.Caller{Token: "upgrade", Call: 1}

// freeze shuts old code out, or else pauses because old runners still hold jobs.
func (u *upgrader) freeze(ctx context.Context) error {
	request := struct {
		store.Caller `msgpack:",inline"`
		Step         string `msgpack:"step"`
	}{caller, rand.Text()}
	var reply struct {
		Waits bool `msgpack:"waits"`
	}
	if _, err := freezeScript.Run(ctx, u.q, nil, &request, &reply); err != nil {
		return err
	}
	if reply.Waits {
		return pause(ctx)
	}
	return u.look(ctx)
}

// standBy waits for as long as another upgrader makes progress, since two would only repeat each other's reads.
func (u *upgrader) standBy(ctx context.Context) (err error) {
	for seen := ""; err == nil && !u.format.current() && u.format.Step != seen; {
		if seen, err = u.format.Step, pause(ctx); err == nil {
			err = u.look(ctx)
		}
	}
	return err
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(lookEvery):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
