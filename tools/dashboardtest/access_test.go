package dashboardtest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/operators/dashboard"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestNewRefusesAConfigThatCannotWork(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]dashboard.Config{
		"no token": {Queues: []*queue.Queue{newQueue(t)}}, "no queue": {Token: token}, "a nil queue": {Token: token, Queues: []*queue.Queue{nil}},
	} {
		if _, err := dashboard.New(config); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestStrangersSeeAndChangeNothing(t *testing.T) {
	f := setup(t)
	f.enqueue(work.New("private").ID("j"))
	stranger := f.stranger()
	for _, name := range dashboard.PageNames() {
		stranger.get(name + "?id=j").is(http.StatusUnauthorized).shows("Sign in").lacks("private")
	}
	for _, name := range dashboard.ActionNames() {
		stranger.send(http.MethodPost, name+"?id=j&state=waiting&confirmed=yes", nil).is(http.StatusUnauthorized)
	}
	for _, wrong := range []string{"", "wrong", token + "x", token[1:]} {
		p := stranger.send(http.MethodPost, "sign-in", url.Values{"token": {wrong}}).is(http.StatusUnauthorized).shows("That is not the token")
		if cookie := p.header.Get("Set-Cookie"); cookie != "" {
			t.Errorf("the token %q got the cookie %s", wrong, cookie)
		}
		stranger.send(http.MethodGet, "", nil, "Authorization", "Bearer "+wrong).is(http.StatusUnauthorized)
	}
	// A token in a query would end up in access logs.
	stranger.send(http.MethodPost, "sign-in?token="+url.QueryEscape(token), nil).is(http.StatusUnauthorized)
	f.expect("j", job.Waiting)
	stranger.send(http.MethodGet, "job?id=j", nil, "Authorization", "Bearer "+token).is(http.StatusOK).shows("private")
}

func TestActionsByGetOrFromAnotherOriginAreRefused(t *testing.T) {
	f := setup(t)
	f.enqueue(work.New("").ID("j"))
	for _, name := range append(dashboard.ActionNames(), "sign-in", "sign-out") {
		link := name + "?id=j&state=waiting&confirmed=yes"
		f.get(link).is(http.StatusMethodNotAllowed)
		f.send(http.MethodPost, link, nil, "Sec-Fetch-Site", "cross-site").is(http.StatusForbidden)
		f.send(http.MethodPost, link, nil, "Sec-Fetch-Site", "same-site").is(http.StatusForbidden)
		f.send(http.MethodPost, link, nil, "Origin", "https://elsewhere.example").is(http.StatusForbidden)
	}
	f.expect("j", job.Waiting)
	f.send(http.MethodPost, "cancel?id=j", nil, "Sec-Fetch-Site", "same-origin").is(http.StatusOK)
	f.expect("j", job.Cancelled)
}

func TestTheCookieIsSecureExceptOnPlainLoopback(t *testing.T) {
	t.Parallel()
	handler, err := dashboard.New(dashboard.Config{Queues: []*queue.Queue{newQueue(t)}, Token: "plain-token"})
	must(t, err)
	for base, secure := range map[string]bool{
		"http://127.0.0.1:8080": false, "http://localhost": false, "http://[::1]:8080": false,
		"https://localhost": true, "http://jobs.example": true, "http://localhost.example": true, "https://jobs.example": true,
	} {
		request := httptest.NewRequest(http.MethodPost, base+"/sign-in", strings.NewReader("token=plain-token"))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		c, err := http.ParseSetCookie(response.Header().Get("Set-Cookie"))
		must(t, err)
		if c.Secure != secure || !c.HttpOnly || c.SameSite != http.SameSiteLaxMode || c.MaxAge != 12*60*60 || strings.Contains(c.Value, "plain-token") {
			t.Errorf("%s sets %s", base, c)
		}
	}
}

func TestASessionEnds(t *testing.T) {
	f := setup(t)
	base, _ := url.Parse(f.url)
	name := f.client.Jar.Cookies(base)[0].Name
	past, future := time.Now().Add(-time.Second), time.Now().Add(time.Hour)
	newEnd, _, _ := strings.Cut(dashboard.Session(token, future), ".")
	_, oldSignature, _ := strings.Cut(dashboard.Session(token, past), ".")
	for value, status := range map[string]int{
		dashboard.Session(token, future):       http.StatusOK,
		dashboard.Session(token, past):         http.StatusUnauthorized,
		dashboard.Session("old token", future): http.StatusUnauthorized,
		newEnd + "." + oldSignature:            http.StatusUnauthorized,
		newEnd:                                 http.StatusUnauthorized,
	} {
		f.stranger().send(http.MethodGet, "", nil, "Cookie", name+"="+value).is(status)
	}
	f.send(http.MethodPost, "sign-out", nil).is(http.StatusUnauthorized)
	f.get("").is(http.StatusUnauthorized)
}

func TestRedirectsStayOnTheDashboard(t *testing.T) {
	stranger := setup(t).stranger()
	for back, want := range map[string]string{
		"./job?id=a%2Fb": "./job?id=a%2Fb", "": "./", "https://elsewhere.example/": "./", "//elsewhere.example": "./",
		`/\elsewhere.example`: "./", ".///elsewhere.example": "./", "javascript:alert(1)": "./", "./../up": "./", "./jobs\r\nX: y": "./", "./cancel": "./",
	} {
		p := stranger.send(http.MethodPost, "sign-in", url.Values{"token": {token}, "back": {back}}).is(http.StatusSeeOther)
		if got := p.header.Get("Location"); got != want {
			t.Errorf("%q leads to %q, want %q", back, got, want)
		}
	}
}

func TestJobTextStaysText(t *testing.T) {
	f := setup(t)
	const markup = `"'><img src=x onerror=alert(1)></title></pre>&amp;`
	kind, broken := job.Kind[string]("k"+markup), job.Kind[string]("b"+markup)
	raw := job.Spec{Kind: string(kind), ID: "done" + markup, Tenant: markup, Args: []byte(`"<img src=x onerror=alert(1)>"`)}.Job()
	f.enqueue(raw, broken.New(markup).ID("failed"+markup), work.New(markup).ID("doubt"+markup))
	echo := runner.HandleResult(kind, func(_ context.Context, args string) (string, error) { return args, nil })
	f.freeze("dead"+markup, echo)
	f.run("run"+markup, echo, runner.Handle(broken, failWithArgs), runner.Handle(work, f.mail(0, hangUp)),
		runner.Schedule{Job: kind.New(""), Every: time.Hour})

	escaped := url.QueryEscape(markup)
	for _, link := range []string{
		"", "invocations", "invocation?id=dead" + escaped, "jobs?state=failed", "jobs?state=completed&kind=k" + escaped,
		"job?id=done" + escaped, "job?id=failed" + escaped, "job?id=doubt" + escaped, "failures", "schedules", "effects",
		"effect?operation=mail&key=" + escaped, "confirm?state=failed&kind=" + escaped,
		"job?id=" + escaped, "jobs?state=" + escaped, "?queue=" + escaped,
	} {
		p := f.get(link).shows("<img src=x")
		if strings.Contains(p.html, "<img src=x") || strings.Contains(p.html, "ZgotmplZ") {
			t.Errorf("%s has markup from a job: %s", link, p.html)
		}
		if policy := p.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", link, policy)
		}
	}
}
