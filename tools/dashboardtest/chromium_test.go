//go:build all

package dashboardtest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/stintjobs/stint/dev/local/proc"
)

var chromium = proc.Program{
	Names: []string{"chromium", "chromium-browser", "google-chrome"},
	Globs: []string{"/Applications/Chromium.app/Contents/MacOS/Chromium", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"},
	Apt:   "chromium", Brew: "chromium",
}

// browser is a tab. Its test fails if a page throws, breaks the content security policy or misses a file.
type browser struct {
	*testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	path, err := chromium.Find(t.Context())
	must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))...)
	ctx, closeTab := chromedp.NewContext(ctx)

	var watching sync.WaitGroup
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for message, err := range messages {
			// The sign-in page has the status 401, which Chromium logs.
			if text := message.String(); err == nil && !strings.Contains(text, "401") && (message.Type == "error" || message.IsException()) {
				t.Errorf("the console has: %s", text)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		cancel()
		watching.Wait()
	})
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	must(b, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b browser, script string) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	must(b, err)
	return value
}

func (b browser) signIn(link string) {
	b.Helper()
	b.do(chromedp.Navigate(link), chromedp.WaitVisible(chromedp.CSS("#live")))
}

// click presses the first link or button with that label, and waits for the page that it leads to.
func (b browser) click(label string) {
	b.Helper()
	response, err := chromedp.RunResponse(b.ctx, chromedp.Click(fmt.Sprintf(`(//*[self::a or self::button][normalize-space()=%q])[1]`, label)))
	must(b, err)
	if response.Status != 200 {
		b.Fatalf("%q led to status %d: %s", label, response.Status, b.text("body"))
	}
}

func (b browser) text(selector string) string {
	b.Helper()
	return evaluate[string](b, fmt.Sprintf(`(document.querySelector(%q)?.innerText ?? '').replace(/\s+/g, ' ')`, selector))
}

func (b browser) shows(selector string, texts ...string) {
	b.Helper()
	for _, want := range texts {
		if got := b.text(selector); !strings.Contains(got, want) {
			b.Fatalf("%s lacks %q: it has %q, in %s", selector, want, got, b.text("body"))
		}
	}
}
