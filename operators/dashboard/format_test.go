package dashboard

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner/queue"
)

func TestWording(t *testing.T) {
	t.Parallel()
	now := scope{Now: time.Unix(1e9, 0)}
	for _, c := range [][2]string{
		{number(0), "0"}, {number(999), "999"}, {number(1000), "1,000"}, {number(-123456), "-123,456"}, {number(1e6), "1,000,000"},
		{millis(0), "0 ms"}, {millis(1250), "1.2 s"}, {millis(90_000), "90 s"}, {millis(300_000), "5 min"}, {span(50 * time.Hour), "2 days"},
		{now.At(now.Now).Relative, "just now"}, {now.At(now.Now.Add(3 * time.Hour)).Relative, "in 3 h"},
		{now.At(now.Now.Add(-5 * time.Second)).Relative, "5 s ago"}, {now.At(time.Time{}).Relative, ""},
		{clip(3, "abc"), "abc"}, {clip(3, "ab日本"), "ab…"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestDeepJSONIsNotIndentedToMegabytes(t *testing.T) {
	t.Parallel()
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	if got := showJSON([]byte(deep)).Text; got != deep {
		t.Errorf("%d bytes are shown as %d", len(deep), len(got))
	}
}

func TestErrorsAreAlikeWhenOnlyTheirParticularsDiffer(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		a, b  string
		alike bool
	}{
		{"order 17 is missing", "order 431 is missing", true},
		{`no user "ada"`, `no user "bo"`, true},
		{"550 unknown <a@example.com>", "550 unknown <b@example.org>", true},
		{"dial tcp 10.0.0.1:443: timeout", "dial tcp 10.0.0.27:8443: timeout", true},
		{"the endpoint answered 500", "the endpoint answered 404", false},
		{"order 17 is missing", "order 17 is locked", false},
	} {
		if alike := shape(c.a) == shape(c.b); alike != c.alike {
			t.Errorf("%q and %q: alike is %t", c.a, c.b, alike)
		}
	}
}

func TestChartsPutEachMinuteInItsColumn(t *testing.T) {
	t.Parallel()
	now := time.Date(2030, 1, 1, 12, 0, 30, 0, time.UTC)
	minute := func(ago int, tally queue.Tally) queue.Minute {
		return queue.Minute{Start: now.Truncate(time.Minute).Add(-time.Duration(ago) * time.Minute), Tally: tally}
	}
	activity := queue.Activity{Now: now, Minutes: []queue.Minute{
		minute(0, queue.Tally{Completed: 35, Failed: 1, Retried: 3}), minute(59, queue.Tally{Completed: 10}), minute(60, queue.Tally{Completed: 500}),
	}}
	throughput, failures := charts(activity, time.Minute)
	if c := throughput.Columns; len(c) != 2 || throughput.Top != 40 || throughput.Series[0].Total != 45 ||
		c[0].X != 0 || c[0].Tip != "11:01 UTC, 10 completed" || c[1].Bars[0].Height != 0.875 {
		t.Errorf("throughput is %+v", throughput)
	}
	if bars := failures.Columns[0].Bars; len(bars) != 2 || bars[0].Y != 0.75 || math.Abs(bars[1].Y) > 1e-9 {
		t.Errorf("failures are stacked as %+v", bars)
	}
	if day, _ := charts(activity, 24*time.Minute); day.Series[0].Total != 545 {
		t.Errorf("the day has %+v", day.Series)
	}
}
