package store

import (
	"strings"

	"github.com/stintjobs/stint/runner/job"
)

// Keep is the retention rules. Cancelled jobs follow the rule for failed ones, counted apart.
type Keep struct{ Completed, Failed KeepRule }

// KeepRule bounds the jobs that are kept in one state.
type KeepRule struct {
	Count int   `msgpack:"count"`
	AgeMS int64 `msgpack:"age"`
	Bytes int64 `msgpack:"bytes"`
}

const (
	// A busy debounce key replaces jobs without end, and nobody misses the old ones.
	replacedBytes = 1 << 20
	// While Redis is full, each state keeps no more than this, so that ended jobs leave room for new ones.
	bytesWhenFull = 4 << 20
)

// keepRule is a rule as lua/lib/retention.lua takes it.
type keepRule struct {
	KeepRule `msgpack:",inline"`
	States   []string `msgpack:"states"`
}

func (k Keep) rules(full bool) []keepRule {
	replaced := k.Failed
	replaced.Bytes = min(replaced.Bytes, replacedBytes)
	rules := []keepRule{
		{k.Completed, strings.Split(lettersOf[job.Completed], "")},
		{k.Failed, strings.Split(lettersOf[job.Failed], "")},
		{k.Failed, strings.Split(lettersOf[job.Cancelled], "")},
		{replaced, []string{string(Replaced)}},
	}
	for i := 0; full && i < len(rules); i++ {
		rules[i].Bytes = min(rules[i].Bytes, bytesWhenFull)
	}
	return rules
}
