package upgrade

import (
	"context"
	"strconv"
)

// key is a position in a script's KEYS.
type key int

const (
	rowsKey key = iota + 1
	jobsKey
	_
	viewsKey
	oldIndexKey
	oldInvocationsKey
	oldMinutesKey
)

// read is a request of lua/read.lua.
type read struct {
	Read  string   `msgpack:"read,omitempty"`
	Step  string   `msgpack:"step,omitempty"`
	Key   key      `msgpack:"key,omitempty"`
	From  string   `msgpack:"from,omitempty"`
	To    string   `msgpack:"to,omitempty"`
	Names []string `msgpack:"names,omitempty"`
}

// fetch returns the one or two lists that a read gives.
func (s *step) fetch(ctx context.Context, r read) (first, second []string, err error) {
	r.Step = s.from.Step
	lists, err := s.call(ctx, readScript, &r)
	switch {
	case err != nil:
		return nil, nil, err
	case len(lists) == 0:
		return nil, nil, errOvertaken
	}
	return lists[0], lists[len(lists)-1], nil
}

// beyond is the bound that follows all of a view's members.
func beyond(view string) string {
	last := len(view) - 1
	return "(" + view[:last] + string([]byte{view[last] + 1})
}

// members returns a chunk of the members of a view that follow `after`, and whether it reaches the end.
func (s *step) members(ctx context.Context, in key, view, after string) (members []string, ends bool, _ error) {
	members, more, err := s.fetch(ctx, read{Read: "members", Key: in, From: "(" + max(view, after), To: beyond(view)})
	return members, len(more) == 0, err
}

func (s *step) count(ctx context.Context, in key, view string) (int64, error) {
	count, _, err := s.fetch(ctx, read{Read: "count", Key: in, From: "[" + view, To: beyond(view)})
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(count[0], 10, 64)
}

// someFields returns the values of the first of some fields of a hash: at least one, and about as many bytes as a step takes.
func (s *step) someFields(ctx context.Context, in key, names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	values, _, err := s.fetch(ctx, read{Read: "fields", Key: in, Names: names})
	return values, err
}

// eachField reads fields of a hash, in as many calls as their size takes.
func (s *step) eachField(ctx context.Context, in key, names []string, visit func(i int, value string) error) error {
	for i := 0; i < len(names); {
		values, err := s.someFields(ctx, in, names[i:])
		if err != nil {
			return err
		}
		for _, value := range values {
			if err := visit(i, value); err != nil {
				return err
			}
			i++
		}
	}
	return nil
}

// row decodes one row, and leaves the value as it is if there is none.
func (s *step) row(ctx context.Context, name string, value any) error {
	return s.eachField(ctx, rowsKey, []string{name}, func(_ int, row string) error { return decodeRow(name, row, value) })
}
