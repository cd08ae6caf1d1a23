package apitest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/httpapi"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func array(n int) string {
	return "[" + strings.Repeat(`{"kind":"greet"},`, n-1) + `{"kind":"greet"}]`
}

var badJobs = []struct {
	body          string
	status        int
	field, detail string
}{
	{``, 400, "", "not JSON"},
	{`{"kind": "greet"`, 400, "", "at byte 16"},
	{`{"kind": "greet"} {}`, 400, "", "not JSON"},
	{`null`, 400, "", "must be a JSON object"},
	{`{}`, 400, "kind", "is missing"},
	{`{"kind": "nobody"}`, 400, "kind", "no handler"},
	{`{"kind": "greet", "dealy": "1s"}`, 400, "dealy", "is not a field"},
	{`{"kind": "greet", "delay": 30}`, 400, "delay", `"30s"`},
	{`{"kind": "greet", "delay": "100000h"}`, 400, "delay", "10 years"},
	{`{"kind": "greet", "args": {"to": 7}}`, 400, "args.to", "string"},
	{`{"kind": "greet", "args": {"too": ""}}`, 400, "args.too", "is not a field"},
	{`{"kind": "greet", "id": "a\n"}`, 400, "id", "control character"},
	{`{"kind": "greet", "id": "` + "\xff" + `"}`, 400, "", "the job is not valid UTF-8"},
	{`[{"kind": "greet"}, null]`, 400, "", "index 1"},
	{`{"kind": "greet", "id": "` + strings.Repeat("x", 257) + `"}`, 413, "id", "256"},
}

func TestABadJobIsRefusedByName(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	for _, bad := range badJobs {
		p := as[problem](s.do(bad.status, "POST ~/jobs", bad.body))
		equal(t, p.Field, bad.field)
		contains(t, p.Detail, bad.detail)
	}
	p := as[problem](s.do(400, "POST ~/jobs", `[{"kind": "greet"}, {"kind": "greet"}, {"kind": "greet", "args": []}]`))
	equal(t, p.Index, new(2))
	equal(t, p.Field, "args")
	equal(t, as[problem](s.do(400, "POST /v1/queues/nowhere/jobs", `{"kind": "greet"}`)).Field, "queue")
	equal(t, s.counts(), queue.Counts{})
}

func TestLimitsOnARequest(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	contains(t, as[problem](s.do(413, "POST ~/jobs", array(1001))).Detail, "1,000 jobs")
	contains(t, as[problem](s.do(413, "POST ~/jobs", `{"kind": "greet", "args": {"to": "`+strings.Repeat("x", 1<<20)+`"}}`)).Detail, "1 MiB")

	chunked := s.request("POST ~/jobs", array(1)+strings.Repeat(" ", 5<<20))
	chunked.ContentLength = -1
	contains(t, as[problem](s.send(413, chunked)).Detail, "5 MiB")

	// A declared length is refused before the body is read.
	declared := httptest.NewRequest("POST", "/v1/queues/"+s.q.Name()+"/jobs", iotest.ErrReader(http.ErrAbortHandler))
	declared.Header, declared.ContentLength = chunked.Header, 5<<20+1
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, declared)
	equal(t, w.Code, 413)

	equal(t, s.counts(), queue.Counts{})
	equal(t, len(as[[]queue.Receipt](s.do(202, "POST ~/jobs", array(1000)))), 1000)
	equal(t, s.do(202, "POST ~/jobs", "[]").Body.String(), "[]\n")
	equal(t, s.counts(), queue.Counts{Waiting: 1000})
}

func TestIdempotencyKey(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	const header = "Idempotency-Key"
	equal(t, as[queue.Receipt](s.do(202, "POST ~/jobs", `{"kind": "greet"}`, header, "k")), queue.Receipt{ID: "k"})
	equal(t, as[queue.Receipt](s.do(202, "POST ~/jobs", `{"kind": "greet", "id": "k"}`, header, "k")), queue.Receipt{ID: "k", Duplicate: true})
	equal(t, as[problem](s.do(400, "POST ~/jobs", `{"kind": "greet", "id": "other"}`, header, "k")).Field, "id")
	equal(t, as[problem](s.do(400, "POST ~/jobs", `{"kind": "greet"}`, header, "")).Field, header)
	equal(t, as[problem](s.do(413, "POST ~/jobs", `{"kind": "greet"}`, header, strings.Repeat("k", 257))).Field, header)
	for _, again := range []bool{false, true} {
		receipts := as[[]queue.Receipt](s.do(202, "POST ~/jobs", `[{"kind": "greet"}, {"kind": "greet", "id": "own"}, {"kind": "greet"}]`, header, "k"))
		equal(t, receipts, []queue.Receipt{{ID: "k~0", Duplicate: again}, {ID: "own", Duplicate: again}, {ID: "k~2", Duplicate: again}})
	}
	equal(t, s.counts(), queue.Counts{Waiting: 4})
}

func TestEveryIDCanBeAddressed(t *testing.T) {
	t.Parallel()
	s := start(t, setup{})
	for _, id := range []string{"a", "a/cancel", "a//b/", "/", ".", "..", "../..", "-", "a b+c", "50%", "%2F", "?#&=", "x:y", `<b>"'\`, "日本語"} {
		quoted, err := json.Marshal(id)
		must(t, err)
		post := s.request("POST ~/jobs", fmt.Sprintf(`{"kind": "greet", "id": %s}`, quoted))
		location, err := post.URL.Parse(s.send(202, post).Header().Get("Location"))
		must(t, err)
		equal(t, as[job.Record](s.do(200, "GET "+location.String(), "")).ID, id)
		if id != "/" { // ServeMux reads that one as a trailing slash
			equal(t, as[job.Record](s.do(200, "GET ~/jobs/"+strings.ReplaceAll(url.PathEscape(id), ".", "%2E"), "")).ID, id)
		}
		s.do(204, "POST ~/jobs/-/cancel?id="+url.QueryEscape(id), "")
	}
	equal(t, s.counts(), queue.Counts{Cancelled: 15})
}

func TestRedisThatIsFullOrDownIs503(t *testing.T) {
	t.Parallel()
	redis := local.OwnRedis(t, "--maxmemory", "1", "--requirepass", "hunter2")
	s := start(t, setup{redisURL: "redis://:hunter2@" + redis.Addr})
	contains(t, as[problem](s.do(503, "POST ~/jobs", array(2))).Detail, "full")
	equal(t, s.counts(), queue.Counts{})

	redis.Down(local.Kill)
	down := s.do(503, "POST ~/jobs", array(2))
	equal(t, down.Header().Get("Retry-After"), "1")
	equal(t, strings.Contains(down.Body.String(), "hunter2"), false)
	equal(t, as[problem](s.do(503, "POST /v1/run", "")).Report.Stopped, "error")
	s.do(503, "GET /metrics", "")
	s.do(200, "GET /health", "")
}

func BenchmarkEnqueueArray(b *testing.B) {
	q, err := queue.Open(local.RedisURL(b), queue.Config{Name: local.QueueName(b)})
	must(b, err)
	defer q.Close()
	r, err := runner.New(q, runner.Config{}, new(server).handlers())
	must(b, err)
	api, err := httpapi.New(httpapi.Config{Runner: r, Token: token})
	must(b, err)
	body := strings.ReplaceAll(array(1000), `"greet"`, `"greet","args":{"to":"someone@example.com"}`)
	for b.Loop() {
		request, w := httptest.NewRequest("POST", "/v1/queues/"+q.Name()+"/jobs", strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token)
		if api.ServeHTTP(w, request); w.Code != 202 {
			b.Fatal(w.Body)
		}
	}
}
