package dashboard

import (
	"fmt"
	"time"

	"github.com/stintjobs/stint/runner/queue"
)

const chartColumns = 60

// chart is stacked columns over time. Its lengths are shares of its width and height.
type chart struct {
	Title, Per       string
	Series           []series
	Columns          []column
	Top              int
	From, Middle, To string
}

type series struct {
	Name, Tone string
	Total      int
	of         func(queue.Tally) int
}

type column struct {
	X, Width float64
	Tip      string
	Bars     []bar
}

type bar struct {
	Tone      string
	Y, Height float64
}

func charts(activity queue.Activity, step time.Duration) (throughput, failures chart) {
	return newChart("Throughput", activity, step,
			series{Name: "completed", Tone: "busy", of: func(t queue.Tally) int { return t.Completed }}),
		newChart("Failures", activity, step,
			series{Name: "failed", Tone: "bad", of: func(t queue.Tally) int { return t.Failed }},
			series{Name: "retried", Tone: "warn", of: func(t queue.Tally) int { return t.Retried }},
			series{Name: "recovered", Tone: "plain", of: func(t queue.Tally) int { return t.Recovered }})
}

func newChart(title string, activity queue.Activity, step time.Duration, all ...series) chart {
	from := activity.Now.Truncate(time.Minute).Add(time.Minute - chartColumns*step)
	clock := func(column int) string { return from.Add(time.Duration(column) * step).UTC().Format("15:04") }
	c := chart{Title: title, Per: "minute", Series: all, From: clock(0) + " UTC", Middle: clock(chartColumns / 2), To: "now"}
	if step != time.Minute {
		c.Per = span(step)
	}

	var minutes [chartColumns][]queue.Tally
	for _, m := range activity.Minutes {
		if i := m.Start.Sub(from) / step; !m.Start.Before(from) && i < chartColumns {
			minutes[i] = append(minutes[i], m.Tally)
		}
	}
	highest := 0
	for _, tallies := range minutes {
		stack := 0
		for _, s := range all {
			stack += s.sum(tallies)
		}
		highest = max(highest, stack)
	}
	c.Top = roundUp(highest)

	for i, tallies := range minutes {
		col, floor := column{X: share(i, chartColumns), Width: 0.75 / chartColumns, Tip: clock(i) + " UTC"}, 1.0
		for j, s := range all {
			if n := s.sum(tallies); n > 0 {
				height := max(share(n, c.Top), 0.02) // one failure among thousands still shows
				floor -= height
				col.Bars = append(col.Bars, bar{s.Tone, floor, height})
				col.Tip += fmt.Sprintf(", %s %s", number(n), s.Name)
				c.Series[j].Total += n
			}
		}
		if col.Bars != nil {
			c.Columns = append(c.Columns, col)
		}
	}
	return c
}

func (s series) sum(tallies []queue.Tally) (n int) {
	for _, t := range tallies {
		n += s.of(t)
	}
	return n
}

// roundUp returns the first round, even number that is at least n.
func roundUp(n int) int {
	for unit := 1; ; unit *= 10 {
		for _, digit := range []int{2, 3, 4, 6, 8, 10} {
			if digit*unit >= n && digit*unit%2 == 0 {
				return digit * unit
			}
		}
	}
}

// Half labels the middle grid line.
func (c chart) Half() int { return c.Top / 2 }
