package systemtest

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stintjobs/stint/dev/local/proc"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/httpapi"
)

// Every secret in these tests has this in it.
const secret = "hunter2"

const token = "token-" + secret + "-0123456789abcdef"

func newAPI(t *testing.T, r *runner.Runner, ledger *idempotency.Ledger, logger *slog.Logger) http.Handler {
	t.Helper()
	api, err := httpapi.New(httpapi.Config{Runner: r, Ledger: ledger, Token: token, CronSecret: "cron-" + token, Logger: logger})
	check(t, err)
	return api
}

func request(api http.Handler, method, path, bearer string, body io.Reader) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, body), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+bearer)
	r.Header.Set("Content-Type", "application/json")
	api.ServeHTTP(w, r)
	return w
}

var builtCLI = sync.OnceValues(func() (string, error) {
	dir, err := proc.NewDir("cli") // it goes when the process ends
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir.Path, "stint")
	if out, err := exec.Command("go", "-C", "../..", "build", "-o", path, "./cmd/stint").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the CLI: %w\n%s", err, out)
	}
	return path, nil
})

func buildCLI(t *testing.T) string {
	t.Helper()
	path, err := builtCLI()
	check(t, err)
	return path
}
