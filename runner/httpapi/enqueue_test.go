package httpapi

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stintjobs/stint/runner/job"
)

func FuzzParseJobs(f *testing.F) {
	for _, bad := range []string{
		``,
		`{"kind": "greet"`,
		`{"kind": "greet"} {}`,
		`null`,
		`{}`,
		`{"kind": "nobody"}`,
		`{"kind": "greet", "dealy": "1s"}`,
		`{"kind": "greet", "delay": 30}`,
		`{"kind": "greet", "delay": "100000h"}`,
		`{"kind": "greet", "args": {"to": 7}}`,
		`{"kind": "greet", "args": {"too": ""}}`,
		`{"kind": "greet", "id": "a\n"}`,
		`{"kind": "greet", "id": "` + "\xff" + `"}`,
		`[{"kind": "greet"}, null]`,
		`{"kind": "greet", "id": "` + strings.Repeat("x", 257) + `"}`,
	} {
		f.Add([]byte(bad), "")
	}
	f.Add([]byte(`[{"kind":"greet"},{"kind":"greet"},{"kind":"greet"}]`), "key")
	f.Add([]byte(`{"kind":"k","at":"2030-01-31T09:00:00+02:00","backoff":{"delay":"0s"},"throttle":{"key":"k","window":"1m"}}`), "key")
	f.Fuzz(func(t *testing.T, body []byte, key string) {
		jobs, isArray, err := parseJobs(body, key, func(j job.Job) error { _, err := j.Spec(); return err })
		if err != nil {
			if status := explain(err).Status; status != 400 && status != 413 {
				t.Fatalf("status %d for %v", status, err)
			}
			return
		}
		if len(jobs) > 1000 || !isArray && len(jobs) != 1 {
			t.Fatalf("%d jobs", len(jobs))
		}
		for _, j := range jobs {
			spec, err := j.Spec()
			if err != nil || !json.Valid(spec.Args) || key != "" && spec.ID == "" {
				t.Fatalf("accepted %+v: %v", spec, err)
			}
		}
	})
}
