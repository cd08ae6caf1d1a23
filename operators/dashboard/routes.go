package dashboard

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/operators/rules"
	"github.com/stintjobs/stint/runner/queue"
)

// These leave time to say what went wrong before a gateway gives up at 29 s.
const (
	pageTimeout   = 10 * time.Second
	actionTimeout = 20 * time.Second
)

// pages are named by their path, and by the template that shows them.
var pages = map[string]func(*visit) (view, error){
	"overview":    overview,
	"invocations": invocations,
	"invocation":  invocation,
	"jobs":        jobs,
	"job":         oneJob,
	"failures":    failures,
	"schedules":   schedules,
	"effects":     effects,
	"effect":      effect,
	"confirm":     confirm,
}

func (d *dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /static/{file}", serveStatic)
	mux.HandleFunc("POST /sign-in", d.signIn)
	mux.HandleFunc("POST /sign-out", d.signOut)
	for name, load := range pages {
		pattern := "GET /" + name
		if name == "overview" {
			pattern = "GET /{$}"
		}
		mux.Handle(pattern, d.signedIn(pageTimeout, func(w http.ResponseWriter, v *visit) error {
			content, err := load(v)
			if err == nil {
				v.render(w, http.StatusOK, name, content)
			}
			return err
		}))
	}
	for name, act := range actions {
		mux.Handle("POST /"+name, d.signedIn(actionTimeout, func(w http.ResponseWriter, v *visit) error {
			count, err := act.do(v)
			if err == nil {
				redirect(w, v.get("back"), url.Values{"done": {name}, "count": {strconv.Itoa(count)}})
			}
			return err
		}))
	}
	return mux
}

// visit is one request by someone who has signed in.
type visit struct {
	*dashboard
	scope
	ctx     context.Context
	request *http.Request
	queue   *queue.Queue
}

func (v *visit) get(name string) string { return v.request.FormValue(name) }

// stats reads the queue, and from then on tells the time by Redis's clock.
func (v *visit) stats() (queue.Stats, error) {
	stats, err := v.queue.Stats(v.ctx)
	if err == nil {
		v.Now = stats.Now
	}
	return stats, err
}

// signedIn refuses strangers, finds the queue that the request names, and shows serve's error as a page.
func (d *dashboard) signedIn(timeout time.Duration, serve func(http.ResponseWriter, *visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		here := "./" + r.URL.Path[1:] + "?" + r.URL.RawQuery
		if r.Method == http.MethodPost {
			here = r.FormValue("back")
		}
		if !d.admits(r) {
			askForToken(w, here, "")
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		v := &visit{dashboard: d, ctx: ctx, request: r, queue: d.Queues[0]}
		v.scope = scope{Queue: v.queue.Name(), Now: time.Now(), Here: ownPage(here, nil)}
		if name := v.get("queue"); name != "" {
			q, err := d.find(name)
			if err != nil {
				v.fail(w, err)
				return
			}
			v.queue, v.Queue = q, name
		}
		if err := serve(w, v); err != nil {
			v.fail(w, err)
		}
	})
}

// ownPage rebuilds a link that a browser sent, with some parameters added. Whatever it is given,
// it returns one of the dashboard's pages, so no redirect can lead elsewhere.
func ownPage(link string, add url.Values) string {
	u, err := url.Parse(link)
	if err != nil {
		u = new(url.URL)
	}
	page := "overview"
	for name := range pages {
		if u.Path == "./"+name {
			page = name
		}
	}
	query := u.Query()
	query.Del("done")
	query.Del("count")
	maps.Copy(query, add)
	return pageURL(page, query)
}

func pageURL(page string, query url.Values) string {
	if page == "overview" {
		page = ""
	}
	return (&url.URL{Path: "./" + page, RawQuery: query.Encode()}).String()
}

// redirect leaves the link relative, as [http.Redirect] would not.
func redirect(w http.ResponseWriter, link string, add url.Values) {
	w.Header().Set("Location", ownPage(link, add))
	w.WriteHeader(http.StatusSeeOther)
}

var errBadRequest = errors.New("bad request")

type errorView struct {
	scope
	Heading, Message string
	// Back is the page on which an action was asked for.
	Back string
}

func (e errorView) Title() string { return e.Heading }

func (v *visit) fail(w http.ResponseWriter, err error) {
	status, heading := classify(err)
	content := errorView{scope: v.scope, Heading: heading, Message: err.Error()}
	if v.request.Method == http.MethodPost {
		content.Back = v.Here
	}
	v.render(w, status, "error", content)
}

func classify(err error) (status int, heading string) {
	status = rules.Status(err)
	_, tooEarly := errors.AsType[*idempotency.TooEarlyError](err)
	switch {
	case status == http.StatusNotFound, rules.IsAny(err, rules.ErrNotServed, errNoInvocation, errNoLedger):
		return http.StatusNotFound, "Not found"
	case status == http.StatusBadRequest, status == http.StatusRequestEntityTooLarge, errors.Is(err, errBadRequest):
		return http.StatusBadRequest, "That request makes no sense"
	case tooEarly:
		return status, "Too early to say"
	case status == http.StatusConflict:
		return status, "That no longer applies"
	case rules.IsAny(err, idempotency.ErrUnavailable, idempotency.ErrNotMigrated):
		return status, "The ledger cannot be read"
	case errors.Is(err, queue.ErrOlderFormat):
		return status, "The queue is waiting for its upgrade"
	case status == http.StatusServiceUnavailable:
		return status, "The queue cannot be reached"
	}
	return status, "Something went wrong"
}
