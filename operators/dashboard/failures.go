package dashboard

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

const (
	failureSample  = 500
	groupsShown    = 50
	examplesShown  = 4
	comparedPrefix = 200
)

type failuresView struct {
	scope
	Groups []*failureGroup
	// Sampled is how many of the Total were read, and Hidden how many groups are not shown.
	Sampled, Total, Hidden, Dropped int
}

func (failuresView) Title() string { return "Failures" }

// failureGroup is jobs of one kind whose errors differ only in their particulars.
type failureGroup struct {
	Count int
	Share float64
	// Examples are the newest.
	Examples []job.Record
}

func failures(v *visit) (view, error) {
	stats, err := v.stats()
	if err != nil {
		return nil, err
	}
	page, err := v.queue.List(v.ctx, queue.Filter{State: job.Failed}, queue.Paging{Limit: failureSample})
	groups := groupByError(page.Jobs)
	return failuresView{
		scope: v.scope, Groups: groups[:min(len(groups), groupsShown)], Hidden: max(len(groups)-groupsShown, 0),
		Sampled: len(page.Jobs), Total: stats.Counts.Failed, Dropped: stats.Totals.Dropped,
	}, err
}

// groupByError puts the largest group first.
func groupByError(records []job.Record) []*failureGroup {
	type key struct{ kind, shape string }
	var groups []*failureGroup
	byKey := map[key]*failureGroup{}
	for _, r := range records {
		k := key{r.Kind, shape(r.Error)}
		if byKey[k] == nil {
			byKey[k] = new(failureGroup)
			groups = append(groups, byKey[k])
		}
		g := byKey[k]
		g.Count++
		g.Share = share(g.Count, len(records))
		if len(g.Examples) < examplesShown {
			g.Examples = append(g.Examples, r)
		}
	}
	slices.SortStableFunc(groups, func(a, b *failureGroup) int { return cmp.Compare(b.Count, a.Count) })
	return groups
}

// particular matches quoted text, a mail address, or a word with a digit in it.
var particular = regexp.MustCompile(`"[^"]*"|[^\s@]+@[^\s@]+|[\w.-]*\d[\w.-]*`)

// A status code tells one failure from another, when the words before it say that it is one.
var statusCode = regexp.MustCompile(`(?i)(?:^|: |\b(?:status|code|http|smtp|answered|returned|replied)\W{1,2})([45]\d\d)\b`)

// shape is an error's first line without its particulars.
func shape(text string) string {
	line, _, _ := strings.Cut(text[:min(len(text), comparedPrefix)], "\n")
	status := ""
	if match := statusCode.FindStringSubmatch(line); match != nil {
		status = match[1]
	}
	return status + particular.ReplaceAllLiteralString(line, "*")
}
