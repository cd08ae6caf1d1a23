//go:build all

package dashboardtest

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/stintjobs/stint/dev/devstack"
	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/smtpd"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/operators/dashboard"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

var screenshots = flag.String("screenshots", "", "a directory to write a picture of every page to")

func TestSomeoneNewFindsAndSettlesAKilledMail(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	must(t, devstack.Build(t.Context(), bin))
	// One mail at a time, so that the kill leaves just one in doubt.
	stack, err := devstack.Start(t.Context(), devstack.Options{Bin: bin, Tick: 2 * time.Second, Env: []string{"STINT_CONCURRENCY=1"}})
	must(t, err)
	t.Cleanup(stack.Stop)
	must(t, stack.KillInMidMail(t.Context()))

	q, ledger := openQueue(t, stack.RedisURL, queue.Config{}), newLedger(t, stack.DatabaseURL)
	var mail idempotency.Effect
	local.Eventually(t, "the mail is in doubt, and its job has failed", func() bool {
		doubts, err := ledger.Effects(t.Context(), idempotency.Query{State: idempotency.StateInDoubt})
		if must(t, err); len(doubts.Effects) != 1 {
			return false
		}
		mail = doubts.Effects[0]
		record, err := q.Get(t.Context(), mail.JobID)
		return err == nil && record.State == job.Failed
	})

	b := newBrowser(t)
	b.signIn(stack.DashboardURL())
	// Which job was interrupted, and in which invocation: two clicks.
	b.click("See what it interrupted")
	b.shows("main .heading", mail.Invocation, "died")
	b.shows("#doubts", mail.Operation+" "+mail.Key)
	b.shows("#interrupted", mail.JobID)
	b.click(mail.JobID)
	b.shows("#attempts", "killed "+mail.Invocation)

	// Which mail is in doubt, and settling it: three.
	b.click("Overview")
	b.click("Settle it")
	b.shows("main", mail.Operation+" "+mail.Key, mail.JobID, mail.Invocation, devstack.InterruptedOwner)
	b.click("It happened")
	b.shows(".notice", "Settled")

	if left, err := ledger.CountInDoubt(t.Context()); left != 0 || err != nil {
		t.Errorf("%d effects are still in doubt (%v)", left, err)
	}
	sent := slices.DeleteFunc(stack.Mail.Messages(), func(m smtpd.Message) bool { return !slices.Contains(m.To, devstack.InterruptedOwner) })
	if len(sent) != 1 {
		t.Errorf("the mail arrived %d times", len(sent))
	}
}

func TestEveryPageFitsEveryScreen(t *testing.T) {
	t.Parallel()
	f, b := busyHour(t), newBrowser(t)
	b.do(chromedp.Navigate(f.url))
	b.checkFit("sign-in")
	b.signIn(dashboard.SignInURL(f.url, token))
	for _, name := range slices.Sorted(maps.Keys(scenePages)) {
		b.do(chromedp.Navigate(f.url + scenePages[name]))
		b.checkFit(name)
	}
	b.do(chromedp.Click(`//button[.="Sign out"]`), chromedp.WaitVisible(chromedp.CSS("#token")))
}

func (b browser) checkFit(page string) {
	b.Helper()
	const overflowing = `[...document.querySelectorAll('html, .card')].filter(e => e.scrollWidth > e.clientWidth).map(e => e.className || e.tagName)`
	for _, screen := range []struct {
		name, scheme string
		width        int64
	}{{"light", "light", 1280}, {"dark", "dark", 1280}, {"tablet", "dark", 740}, {"phone", "light", 360}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}},
		})
		must(b, err)
		b.do(chromedp.EmulateViewport(screen.width, 600))
		if wide := evaluate[[]string](b, overflowing); len(wide) > 0 {
			b.Errorf("%s is too wide for the %s screen: %v", page, screen.name, wide)
		}
		if *screenshots != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			must(b, err)
			must(b, os.WriteFile(filepath.Join(*screenshots, screen.name+"-"+page+".png"), picture, 0o600))
		}
	}
}

// fakeClock lets a test move the page's time on, and waits for the requests that this causes.
const fakeClock = `{
	let now = 0, timer, requests = [];
	const realFetch = fetch, realTimeout = setTimeout;
	Date.now = () => 1e12 + now;
	setTimeout = (run, ms) => { timer = { run, at: now + ms } };
	clearTimeout = () => { timer = null };
	fetch = (...args) => { requests.push(args); return realFetch(...args) };
	var pass = async ms => {
		now += ms;
		const due = timer;
		if (due?.at <= now) { timer = null; await due.run() }
		return requests.length;
	};
	var setHidden = async hidden => {
		Object.defineProperty(document, 'hidden', { value: hidden, configurable: true });
		document.dispatchEvent(new Event('visibilitychange'));
		while (!hidden && !timer) await new Promise(done => realTimeout(done, 10));
		return requests.length;
	};
}`

func TestRefreshingCostsNothingWhileHiddenAndDisturbsNobody(t *testing.T) {
	f, b := setup(t), newBrowser(t)
	_, err := chromedp.Call(b.ctx, cdppage.AddScriptToEvaluateOnNewDocument, cdppage.AddScriptToEvaluateOnNewDocumentParams{Source: fakeClock})
	must(t, err)
	b.signIn(dashboard.SignInURL(f.url, token))
	history, err := chromedp.Run(b.ctx, chromedp.NavigationEntries())
	must(t, err)
	for _, entry := range history.Entries {
		if strings.Contains(entry.URL, "token") {
			t.Errorf("the token is left in %s", entry.URL)
		}
	}
	expect := func(script string, requests, waiting int) {
		t.Helper()
		f.enqueue(work.New(""))
		if got := evaluate[int](b, script); got != requests {
			t.Fatalf("after %s the page has made %d requests, want %d", script, got, requests)
		}
		b.shows(".tiles a", fmt.Sprint("aiting ", waiting))
	}

	b.do(chromedp.SendKeys(chromedp.CSS(".search [name=id]"), "half-ty"))
	expect("pass(9000)", 0, 0)
	expect("pass(1000)", 1, 2)
	if got := evaluate[string](b, "document.activeElement.value"); got != "half-ty" {
		t.Errorf("the focus is on a field with %q", got)
	}

	expect("setHidden(true)", 1, 2)
	expect("pass(3600e3)", 1, 2)
	expect("setHidden(false)", 2, 5)

	b.do(chromedp.Focus(chromedp.CSS(".tiles a")))
	expect("pass(60e3)", 2, 5)
	b.shows(":focus", "aiting")
	b.do(chromedp.Focus(chromedp.CSS("#live")))
	expect("pass(1000)", 3, 7)

	b.do(chromedp.KeyEvent(kb.Enter))
	b.shows("#live", "Paused")
	expect("pass(60e3)", 3, 7)
}
