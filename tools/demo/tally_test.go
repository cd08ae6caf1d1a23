package main

import "testing"

func TestTally(t *testing.T) {
	t.Parallel()
	due := []document{{"1", "a"}, {"2", "b"}}
	for name, c := range map[string]struct {
		mails   map[string]int
		doubted map[string]bool
		want    tally
		passes  bool
	}{
		"all once":             {map[string]int{"a": 1, "b": 1}, nil, tally{due: 2, once: 2}, true},
		"in doubt, arrived":    {map[string]int{"a": 1, "b": 1}, map[string]bool{"2": true}, tally{due: 2, once: 2, inDoubt: 1, doubtedButArrived: 1}, true},
		"in doubt, never sent": {map[string]int{"a": 1}, map[string]bool{"2": true}, tally{due: 2, once: 1, inDoubt: 1}, true},
		"twice":                {map[string]int{"a": 1, "b": 2}, nil, tally{due: 2, once: 1, twice: 1}, false},
		"lost":                 {map[string]int{"a": 1}, nil, tally{due: 2, once: 1, lost: 1}, false},
		"not due":              {map[string]int{"a": 1, "b": 1, "c": 1}, nil, tally{due: 2, once: 2, unwanted: 1}, false},
	} {
		if got := newTally(due, c.mails, c.doubted); got != c.want || (got.check() == nil) != c.passes {
			t.Errorf("%s: got %+v and %v, want %+v and passes = %t", name, got, got.check(), c.want, c.passes)
		}
	}
	if (tally{timeouts: 1}).check() == nil {
		t.Error("a platform timeout passed")
	}
}
