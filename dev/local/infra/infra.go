// Package infra starts, for one test, the things that production has and a laptop does not: Redis
// Cluster, Sentinel, TLS, a restricted user and PgBouncer. Each stops when its test ends.
//
// It serves stint's own programs and is no stable API.
package infra

import (
	"crypto/rand"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/certs"
	"github.com/stintjobs/stint/dev/local/proc"
)

// TLSRedis starts a server that speaks TLS only and needs the password in its rediss:// URL. Clients
// must trust the returned CA: see certs.Trust.
func TLSRedis(t testing.TB) (*local.Redis, *certs.CA) {
	t.Helper()
	ca, err := certs.Shared()
	check(t, err)
	password := rand.Text()
	r := local.OwnRedis(t, "--port", "0", "--tls-port", "{port}", "--tls-auth-clients", "no",
		"--tls-cert-file", ca.File, "--tls-key-file", ca.KeyFile, "--requirepass", password)
	r.URL = "rediss://:" + password + "@" + r.Addr
	return r, ca
}

// RestrictedRedis starts a server whose only user, the one in its URL, has no @admin or @dangerous
// command. That rules out CONFIG, KEYS and INFO, among others.
func RestrictedRedis(t testing.TB) *local.Redis {
	t.Helper()
	password := rand.Text()
	r := local.OwnRedis(t, "--user", "default", "off",
		"--user", "app", "on", ">"+password, "~*", "+@all", "-@admin", "-@dangerous")
	r.URL = "redis://app:" + password + "@" + r.Addr
	return r
}

// Chromium returns the path of a browser for chromedp, installing one if need be.
func Chromium(t testing.TB) string {
	t.Helper()
	path, err := proc.Program{
		Names: []string{"chromium", "chromium-browser", "google-chrome"},
		Globs: []string{"/Applications/Chromium.app/Contents/MacOS/Chromium", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"},
		Apt:   "chromium",
		Brew:  "chromium",
	}.Find(t.Context())
	check(t, err)
	return path
}

func connect(t testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, DisableIdentity: true})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
