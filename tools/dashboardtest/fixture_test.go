package dashboardtest

import (
	"context"
	"errors"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/operators/dashboard"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestMain(m *testing.M) { local.Main(m) }

const token = "a token+with/odd&characters#1"

var work = job.Kind[string]("work")

// fixture is a dashboard on a real queue, and a client that has signed in.
type fixture struct {
	testing.TB
	queue  *queue.Queue
	ledger *idempotency.Ledger
	url    string
	client *http.Client
}

func setup(t *testing.T) *fixture {
	t.Parallel()
	return serve(t, dashboard.Config{Queues: []*queue.Queue{newQueue(t)}, Ledger: newLedger(t, local.DatabaseURL(t))})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newQueue(t testing.TB) *queue.Queue {
	return openQueue(t, local.RedisURL(t), queue.Config{Name: local.QueueName(t)})
}

func openQueue(t testing.TB, url string, config queue.Config) *queue.Queue {
	q, err := queue.Open(url, config)
	must(t, err)
	t.Cleanup(func() { must(t, q.Close()) })
	return q
}

func newLedger(t testing.TB, url string) *idempotency.Ledger {
	ledger, err := idempotency.Open(t.Context(), url)
	must(t, err)
	t.Cleanup(ledger.Close)
	must(t, ledger.Migrate(t.Context()))
	return ledger
}

// serve mounts the dashboard under a prefix, where an absolute link would lead nowhere.
func serve(t testing.TB, config dashboard.Config) *fixture {
	config.Token = token
	handler, err := dashboard.New(config)
	must(t, err)
	server := httptest.NewServer(http.StripPrefix("/ops", handler))
	t.Cleanup(server.Close)
	jar, _ := cookiejar.New(nil)
	f := &fixture{TB: t, queue: config.Queues[0], ledger: config.Ledger, url: server.URL + "/ops/", client: &http.Client{Jar: jar}}
	f.send(http.MethodPost, "sign-in", url.Values{"token": {token}, "back": {"./schedules"}}).is(http.StatusOK)
	return f
}

// stranger has not signed in, and follows no redirect.
func (f *fixture) stranger() *fixture {
	other := *f
	other.client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &other
}

func (f *fixture) enqueue(jobs ...job.Job) {
	f.Helper()
	_, err := f.queue.Enqueue(f.Context(), jobs...)
	must(f, err)
}

func (f *fixture) skip(d time.Duration) {
	if err := (*store.Queue)(f.queue).Skip(f.Context(), d); err != nil {
		f.Error(err)
	}
}

func (f *fixture) invoke(id string, options ...runner.Option) error {
	config := runner.Config{Budget: 2 * time.Minute, LockDuration: 2 * time.Minute, Linger: -1, Logger: slog.New(slog.DiscardHandler)}
	r, err := runner.New(f.queue, config, options...)
	if err == nil {
		_, err = r.Run(runner.WithInvocationID(f.Context(), id))
	}
	return err
}

func (f *fixture) run(id string, options ...runner.Option) {
	f.Helper()
	must(f, f.invoke(id, options...))
}

// freeze runs an invocation that stops in its first job until another has found its lock expired.
func (f *fixture) freeze(id string, options ...runner.Option) {
	f.Helper()
	var once sync.Once
	frozen := runner.Middleware(func(context.Context, func(context.Context) error) error {
		once.Do(func() {
			f.skip(2 * time.Minute)
			if err := f.invoke("rescuer", runner.Handle(job.Kind[string]("reminders"), succeed)); err != nil {
				f.Error(err)
			}
		})
		return nil
	})
	if err := f.invoke(id, frozen, runner.Options(options...)); !errors.Is(err, runner.ErrLockLost) {
		f.Fatalf("the frozen invocation ended with %v", err)
	}
}

func succeed(context.Context, string) error { return nil }

func failWithArgs(_ context.Context, args string) error { return job.Permanent(errors.New(args)) }

// mail makes an at-most-once effect, keyed by its arguments, that ends in what send returns.
func (f *fixture) mail(grace time.Duration, send func() error) func(context.Context, string) error {
	return func(ctx context.Context, key string) error {
		guard := idempotency.Guard{Operation: "mail", Key: key, Grace: grace}
		_, err := idempotency.AtMostOnce(ctx, f.ledger, guard, func(_ context.Context, mark func() error) (bool, error) {
			if err := mark(); err != nil {
				return false, err
			}
			return true, send()
		})
		return err
	}
}

func hangUp() error { return errors.New("the connection closed before the server answered") }

func (f *fixture) expect(id string, want job.State) {
	f.Helper()
	if record, err := f.queue.Get(f.Context(), id); err != nil || record.State != want {
		f.Fatalf("job %q is %s, want %s (%v)", id, record.State, want, err)
	}
}

// page is a response, with the ways in which a person goes on from it.
type page struct {
	*fixture
	status int
	header http.Header
	html   string
}

func (f *fixture) send(method, link string, form url.Values, headers ...string) page {
	f.Helper()
	request, err := http.NewRequestWithContext(f.Context(), method, f.url+strings.TrimPrefix(link, "./"), strings.NewReader(form.Encode()))
	must(f, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := f.client.Do(request)
	must(f, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(f, err)
	return page{f, response.StatusCode, response.Header, string(body)}
}

func (f *fixture) get(link string) page {
	f.Helper()
	return f.send(http.MethodGet, link, nil)
}

func (f *fixture) open(link string) page {
	f.Helper()
	return f.get(link).is(http.StatusOK)
}

func (f *fixture) job(id string) page {
	f.Helper()
	return f.open("job?id=" + url.QueryEscape(id))
}

func (p page) is(status int) page {
	p.Helper()
	if p.status != status {
		p.Fatalf("got status %d, want %d: %s", p.status, status, textOf(p.html))
	}
	return p
}

var (
	tags    = regexp.MustCompile(`<[^>]*>`)
	anchors = regexp.MustCompile(`<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>`)
	buttons = regexp.MustCompile(`<form method="post" action="([^"]*)"><button name="back" value="([^"]*)">([^<]*)`)
)

func textOf(markup string) string {
	return html.UnescapeString(strings.Join(strings.Fields(tags.ReplaceAllString(markup, " ")), " "))
}

func (p page) shows(texts ...string) page {
	p.Helper()
	for _, text := range texts {
		if !strings.Contains(textOf(p.html), text) {
			p.Fatalf("%q is not in: %.3000s", text, textOf(p.html))
		}
	}
	return p
}

func (p page) lacks(text string) page {
	p.Helper()
	if strings.Contains(textOf(p.html), text) {
		p.Fatalf("%q is in: %.3000s", text, textOf(p.html))
	}
	return p
}

// click follows the first link, or else presses the first button, with that label.
func (p page) click(label string) page {
	p.Helper()
	for _, a := range anchors.FindAllStringSubmatch(p.html, -1) {
		if textOf(a[2]) == label {
			return p.open(html.UnescapeString(a[1]))
		}
	}
	for _, b := range buttons.FindAllStringSubmatch(p.html, -1) {
		if textOf(b[3]) == label {
			return p.send(http.MethodPost, html.UnescapeString(b[1]), url.Values{"back": {html.UnescapeString(b[2])}})
		}
	}
	p.Fatalf("nothing to click is called %q in: %.3000s", label, textOf(p.html))
	return p
}
