package awslambda

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stintjobs/stint/runner/job"
)

// event is what the cron function understands of its payload.
type event struct {
	enqueue         []job.Job
	queue           string
	migrate, doctor bool
	wakeDepth       int
	ignored         []string // its other fields, unless an AWS service wrote it
}

const (
	// wakeField holds the place of a woken invocation in its chain, counted from 1.
	wakeField = "stint_wake"
	// tickField marks template.yaml's ticks. Its rule for failed events leaves out those with either field.
	tickField = "stint_tick"

	rightForm = `send a JSON object such as {"enqueue": [{"kind": "name", "args": {}}]} or {"migrate": true}`
)

var (
	knownFields = []string{"enqueue", "queue", "migrate", "doctor", wakeField, tickField}
	// Any of awsFields shows that an AWS service wrote the event, whatever else is in it.
	awsFields = []string{"detail-type", "Records", "eventSource", "requestContext", "awslogs", "alarmArn"}
)

// parseEvent takes anything that it does not know for a tick. A field that it knows must be right,
// and a near miss is refused, since either would otherwise drop jobs in silence.
func parseEvent(payload []byte) (e event, err error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(payload, &fields) != nil && asksForWork(decoded(payload)) {
		return e, fmt.Errorf("the event is an array, or is encoded twice: %s", rightForm)
	}
	if e.ignored, err = otherFields(fields); err != nil {
		return e, err
	}

	var jobs []json.RawMessage
	err = cmp.Or(
		field(fields, "enqueue", &jobs, "an array of jobs"),
		field(fields, "migrate", &e.migrate, "true or false"),
		field(fields, "doctor", &e.doctor, "true or false"),
		field(fields, wakeField, &e.wakeDepth, "a whole number"),
	)
	if err != nil || len(jobs) == 0 {
		return e, err
	}
	e.enqueue = make([]job.Job, len(jobs))
	for i, raw := range jobs {
		if err := e.enqueue[i].UnmarshalJSON(raw); err != nil {
			return e, fmt.Errorf("enqueue[%d]: %w", i, err)
		}
	}
	err = field(fields, "queue", &e.queue, "a queue's name")
	return e, err
}

func field[T any](fields map[string]json.RawMessage, name string, target *T, want string) error {
	if raw, ok := fields[name]; ok && json.Unmarshal(raw, target) != nil {
		return fmt.Errorf("the event's %q must be %s", name, want)
	}
	return nil
}

// otherFields returns the names that mean nothing here, and refuses one that was plainly meant to.
func otherFields(fields map[string]json.RawMessage) (names []string, err error) {
	if slices.ContainsFunc(awsFields, func(name string) bool { return fields[name] != nil }) {
		return nil, nil
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch lower := strings.ToLower(name); {
		case slices.Contains(knownFields, name):
		case slices.Contains(knownFields, lower):
			return nil, fmt.Errorf("the event's %q must be written %q", name, lower)
		case lower == "kind":
			return nil, fmt.Errorf("the event is a bare job: %s", rightForm)
		case asksForWork(decoded(fields[name])):
			return nil, fmt.Errorf("the event's %.80q is not read, and what it holds would be lost: %s", name, rightForm)
		default:
			names = append(names, fmt.Sprintf("%.80s", name))
		}
	}
	return names, nil
}

// asksForWork reports whether a JSON value is a job or an event with a request, or an array or an encoding of those.
func asksForWork(value any) bool {
	switch value := value.(type) {
	case string:
		return asksForWork(decoded([]byte(value)))
	case []any:
		return slices.ContainsFunc(value, asksForWork)
	case map[string]any:
		for name := range value {
			if slices.Contains([]string{"kind", "enqueue", "migrate", "doctor"}, strings.ToLower(name)) {
				return true
			}
		}
	}
	return false
}

// decoded is nil for what is not JSON.
func decoded(text []byte) (value any) {
	_ = json.Unmarshal(text, &value)
	return value
}
