package job_test

import (
	"strings"
	"testing"

	"github.com/stintjobs/stint/runner/job"
)

func BenchmarkUnmarshalJSON(b *testing.B) {
	data := []byte(`{"kind": "mail", "id": "welcome-7", "args": {"to": "` + strings.Repeat("x", 90) + `"}}`)
	b.ReportAllocs()
	for b.Loop() {
		if err := new(job.Job).UnmarshalJSON(data); err != nil {
			b.Fatal(err)
		}
	}
}
