package local

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/stintjobs/stint/dev/local/proc"
)

// Redis is a private Redis or Valkey server.
type Redis struct {
	server

	URL  string // redis://127.0.0.1:port
	Addr string // 127.0.0.1:port
}

// StartRedis starts a server that saves nothing, unless args say otherwise. They are redis-server's
// own, as in "--appendonly", "yes"; "{port}" in one stands for the server's port. ctx bounds the
// start, not the server's life.
func StartRedis(ctx context.Context, args ...string) (*Redis, error) {
	path, err := findRedis(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := proc.NewDir("redis")
	if err != nil {
		return nil, err
	}
	r := &Redis{server: server{dir: dir, spec: proc.Spec{Path: path, Ready: "eady to accept connections"}}}
	if slices.Contains(args, "--sentinel") {
		r.spec.Ready = "Sentinel ID is"
	}
	err = proc.OnFreePort(func(port int) error {
		r.Addr = proc.Addr(port)
		r.URL = "redis://" + r.Addr
		r.spec.Args = []string{"redis.conf"}
		for _, arg := range args {
			r.spec.Args = append(r.spec.Args, strings.ReplaceAll(arg, "{port}", strconv.Itoa(port)))
		}
		if err := dir.Write("redis.conf", fmt.Sprintf("bind 127.0.0.1\nport %d\nsave \"\"\n", port)); err != nil {
			return err
		}
		return r.start(ctx)
	})
	if err != nil {
		r.Stop()
		return nil, err
	}
	return r, nil
}

func findRedis(ctx context.Context) (string, error) {
	if name := os.Getenv("STINT_TEST_REDIS_SERVER"); name != "" {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("STINT_TEST_REDIS_SERVER: %w", err)
		}
		return path, nil
	}
	return proc.Program{
		Names: []string{"redis-server", "valkey-server"},
		Globs: []string{"/opt/homebrew/bin/redis-server", "/opt/homebrew/bin/valkey-server"},
		Apt:   "redis-server",
		Brew:  "redis",
	}.Find(ctx)
}
