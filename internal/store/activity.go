package store

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// Invocation is one lock's entry in the history.
type Invocation struct {
	ID       string `msgpack:"id"`
	Started  Time   `msgpack:"started"`
	Seen     Time   `msgpack:"seen"`
	BudgetMS int64  `msgpack:"budget"`
	Stopped  string `msgpack:"stopped"`
	Claimed  int    `msgpack:"claimed"`
	Returned int    `msgpack:"returned"`
	CutOff   int    `msgpack:"cut_off"`
	Tally    `msgpack:",inline"`
	// Interrupted has the ids of some of the jobs that it held when it died.
	Interrupted []string `msgpack:"interrupted"`
}

// Minute is what happened to jobs in one minute.
type Minute struct {
	Start Time `msgpack:"start"`
	Tally `msgpack:",inline"`
}

// Activity is a queue's recent past.
type Activity struct {
	Now         Time
	Invocations []Invocation
	Minutes     []Minute
}

// lock is an invocation that holds a lock, or has died with one that nobody has recovered yet.
type lock struct {
	About Invocation `msgpack:"about"`
	held  []Job
}

func (q *Queue) locks(ctx context.Context) ([]lock, error) {
	var all leases
	read, err := q.scan(ctx, []string{"Locks"})
	if err != nil {
		return nil, err
	}
	if err := decodeRow(read.rows[0], &all); err != nil || len(all) == 0 {
		return nil, err
	}
	var names []string
	tokens := slices.Sorted(maps.Keys(all))
	for _, token := range tokens {
		names = append(names, "Caller:"+token, "Caller:"+token+"+")
	}
	if read, err = q.scan(ctx, names); err != nil {
		return nil, err
	}

	const interruptedKept = 50
	locks := make([]lock, len(tokens))
	for i, token := range tokens {
		l, died := &locks[i], all[token].Expires <= read.Now
		if err := decodeRow(read.rows[2*i], l); err != nil {
			return nil, err
		}
		if died {
			l.About.Stopped = "died"
		}
		for members := read.rows[2*i+1]; members != ""; {
			var j Job
			members = j.readMember(members)
			if l.held = append(l.held, j); died && len(l.held) <= interruptedKept {
				l.About.Interrupted = append(l.About.Interrupted, j.ID)
			}
		}
	}
	return slices.DeleteFunc(locks, func(l lock) bool { return l.About.Started == 0 }), nil // it has just ended
}

// Activity returns the invocations that hold a lock, recent ones, and the counts per minute, newest first.
func (q *Queue) Activity(ctx context.Context) (Activity, error) {
	locks, err := q.locks(ctx)
	if err != nil {
		return Activity{}, err
	}
	read, err := q.scan(ctx, []string{"Totals"}, span{View: "I", Limit: 200, Backwards: true}, span{View: "M", Limit: 1440, Backwards: true})
	if err != nil {
		return Activity{}, err
	}
	var totals struct {
		Open *Minute `msgpack:"minute"`
	}
	activity := Activity{Now: read.Now}
	if err = decodeRow(read.rows[0], &totals); totals.Open != nil {
		activity.Minutes = []Minute{*totals.Open}
	}
	for _, l := range locks {
		activity.Invocations = append(activity.Invocations, l.About)
	}
	return activity, errors.Join(err, appendLogged(&activity.Invocations, read.members[0]), appendLogged(&activity.Minutes, read.members[1]))
}

// appendLogged decodes the members of a view that history.log in lua/lib/history.lua writes.
func appendLogged[T any](entries *[]T, members []string) error {
	for _, member := range members {
		var entry T
		if err := decode(member[1+7:], &entry); err != nil {
			return err
		}
		*entries = append(*entries, entry)
	}
	return nil
}
