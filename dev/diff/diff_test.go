package diff_test

import (
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/diff"
)

func TestDifferencesAreNamedByTheirPath(t *testing.T) {
	t.Parallel()
	type record struct {
		At     time.Time
		Args   []byte
		Next   *int
		Counts map[string]int
		hidden []any
	}
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct{ got, want string }{
		{diff.Of(record{At: noon, Next: new(1)}, record{At: noon.In(time.FixedZone("", 3600)), Next: new(1)}), ""},
		{diff.Of(noon, noon.Add(time.Hour)), "value: want 2030-01-01 12:00:00 +0000 UTC, got 2030-01-01 13:00:00 +0000 UTC"},
		{diff.Of(record{Args: []byte("a")}, record{Args: []byte("b")}), `value.Args: want "a", got "b"`},
		{diff.Of(record{Next: new(1)}, record{}), "value.Next: want 1, got nothing"},
		{diff.Of(record{hidden: []any{1}}, record{hidden: []any{"1"}}), `value.hidden[0]: want 1, got "1"`},
		{diff.Of(map[string]int{"a": 0}, map[string]int{"b": 0}), "value[\"a\"]: want 0, got nothing\nvalue[\"b\"]: want nothing, got 0"},
		{diff.Of([]int{1}, []int{1, 2}), "value: want [1], got [1 2]"},
		{diff.Of(nil, []int{}), "value: want nil, got []"},
		{diff.Of(record{}, record{Counts: map[string]int{}}), "value.Counts: want nil, got map[]"},
		{diff.IgnoringNil(record{}, record{Args: []byte{}, Counts: map[string]int{}}), ""},
		{diff.IgnoringNil(nil, map[int]int{1: 2}), "value[1]: want nothing, got 2"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
