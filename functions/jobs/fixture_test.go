package jobs

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stintjobs/stint/dev/diff"
	"github.com/stintjobs/stint/dev/local/certs"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/runnertest"
)

func TestMain(m *testing.M) {
	if err := certs.Trust(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	runnertest.Main(m)
}

// serve gives the harness the app's tables and jobs.
func serve(t *testing.T, h *runnertest.Harness, c Config) *runnertest.Harness {
	t.Helper()
	h.Exec(Schema)
	return serveWith(t, h, c, h.Ledger())
}

func serveWith(t *testing.T, h *runnertest.Harness, c Config, ledger *idempotency.Ledger) *runnertest.Harness {
	t.Helper()
	options, err := Options(c, ledger)
	if err != nil {
		t.Fatal(err)
	}
	h.Use(options)
	return h
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if d := diff.Of(want, got); d != "" {
		t.Errorf("%s:\n%s", what, d)
	}
}

func wantEnd(t *testing.T, r job.Record, state job.State, inError string) {
	t.Helper()
	if r.State != state || !strings.Contains(r.Error, inError) {
		t.Errorf("the job is %s with the error %q, want %s with %q", r.State, r.Error, state, inError)
	}
}

func queryText(t *testing.T, h *runnertest.Harness, sql string) (text string) {
	t.Helper()
	if err := h.Pool().QueryRow(t.Context(), `SELECT coalesce((`+sql+`)::text, '')`).Scan(&text); err != nil {
		t.Fatal(err)
	}
	return text
}

func inDoubt(t *testing.T, h *runnertest.Harness) int {
	t.Helper()
	n, err := h.Ledger().CountInDoubt(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// answer is what a mock says to one request. With no status it hangs up.
type answer struct {
	status int
	body   string
	header http.Header
}

type request struct {
	path, body string
	header     http.Header
	from       string // the connection's address
}

// mock gives its answers in turn, and then the last one again and again.
type mock struct {
	*httptest.Server
	mu   sync.Mutex
	seen []request
}

func newMock(t *testing.T, answers ...answer) *mock {
	m := new(mock)
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m.mu.Lock()
		a := answers[min(len(m.seen), len(answers)-1)]
		m.seen = append(m.seen, request{r.URL.Path, string(body), r.Header, r.RemoteAddr})
		m.mu.Unlock()
		if a.status == 0 {
			panic(http.ErrAbortHandler)
		}
		for name := range a.header {
			w.Header().Set(name, a.header.Get(name))
		}
		w.WriteHeader(a.status)
		fmt.Fprint(w, a.body)
	}))
	t.Cleanup(m.Close)
	return m
}

func (m *mock) requests() []request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.seen)
}

// effects counts what a provider that honours the header would have done.
// It fails the test if one value came with two bodies.
func (m *mock) effects(t *testing.T, header string) int {
	t.Helper()
	bodies := map[string]string{}
	for _, r := range m.requests() {
		key := r.header.Get(header)
		if earlier, seen := bodies[key]; key == "" || seen && earlier != r.body {
			t.Errorf("%s %q came with %s, and before with %s", header, key, r.body, earlier)
		}
		bodies[key] = r.body
	}
	return len(bodies)
}
