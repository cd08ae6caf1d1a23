package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stintjobs/stint/tools/bench/work"
)

func TestTheLeadIsOverTheBestPeersMedian(t *testing.T) {
	took := func(contender program, seconds ...float64) lane {
		l := lane{contender: contender}
		for _, s := range seconds {
			l.runs = append(l.runs, usage{jobs: 1200, seconds: s})
		}
		return l
	}
	for _, m := range []metric{jobsPerSecond, seconds} {
		l := &lab{findings: new(findings)}
		lanes := []lane{took(stint, 1, 50, 0.5), took(bullMQ, 8, 8, 8), took(river, 0.1, 4, 5)}
		l.compare("within reach", m, times(4), "", lanes...)
		l.compare("out of reach", m, times(5), "", lanes...)
		if got := l.Comparisons; got[0].Lead != 4 || !got[0].Met || got[1].Met {
			t.Errorf("in %s, want a lead of 4 that meets 4 and misses 5, got %+v", m.unit, got)
		}
	}
}

func TestAFigureOverItsBoundOrUnreadIsMissed(t *testing.T) {
	r := new(report)
	l := &lab{findings: &r.findings}
	l.profile("jobs", []series{summarize("enqueue slowest script ms", 50), summarize("run slowest script ms", 40, 62), summarize("peak MiB", 0)},
		scriptBound, functionBound)
	if want := []string{"run slowest script ms at most 50", "peak MiB at most 128"}; !slices.Equal(r.Profiles[0].Missed, want) {
		t.Errorf("missed %q, want %q", r.Profiles[0].Missed, want)
	}
	if row := "| jobs | 50 | 51 ±22% | 0 | run slowest"; !strings.Contains(r.markdown(), row) {
		t.Errorf("no row %q in:\n%s", row, r.markdown())
	}
}

func TestALostJobDoesNotHideBehindARepeatedOne(t *testing.T) {
	for _, c := range []struct {
		tally work.Tally
		ok    bool
	}{{work.Tally{1, 1, 1, 0}, true}, {work.Tally{1, 0, 2, 0}, false}, {work.Tally{1, 1, 0, 1}, false}} {
		trial := &trial{tally: c.tally}
		if trial.expectRuns(1); (trial.err == nil) != c.ok {
			t.Errorf("tally %v: %v", c.tally, trial.err)
		}
	}
}

func TestOnlyATargetAboutPeersIsUnjudgedWithoutThem(t *testing.T) {
	l := &lab{findings: new(findings)}
	own := lane{contender: stint, runs: []usage{{seconds: 2}}}
	l.compare("against peers", seconds, times(3), "", own)
	l.compare("absolute", seconds, atMost(1), "", own)
	if got := l.Comparisons; !got[0].Unjudged || got[0].Met || got[1].Unjudged || got[1].Met {
		t.Errorf("want one target unjudged and one missed, got %+v", got)
	}
}
