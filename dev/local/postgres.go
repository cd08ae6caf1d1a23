package local

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/stintjobs/stint/dev/local/proc"
)

// Postgres is a private Postgres server.
type Postgres struct {
	server

	URL  string // the superuser's, on the database "postgres"
	Addr string // 127.0.0.1:port
}

var initdb = proc.Program{
	Names: []string{"initdb"},
	Globs: []string{
		"/usr/lib/postgresql/*/bin/initdb",
		"/usr/pgsql-*/bin/initdb",
		"/opt/homebrew/opt/postgresql*/bin/initdb",
		"/usr/local/opt/postgresql*/bin/initdb",
		"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin/initdb",
	},
	Apt:  "postgresql",
	Brew: "postgresql@17",
}

// StartPostgres starts a server with fsync off, so its data survives a kill but not a power cut.
// args are the postgres program's own and override the defaults, as in "-c", "fsync=on". ctx bounds
// the start, not the server's life.
func StartPostgres(ctx context.Context, args ...string) (*Postgres, error) {
	path, err := initdb.Find(ctx)
	if err != nil {
		return nil, err
	}
	// Behind any link, initdb sits beside the postgres of its own version.
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	dir, err := proc.NewUnprivilegedDir("postgres")
	if err != nil {
		return nil, err
	}
	p := &Postgres{server: server{dir: dir, spec: proc.Spec{
		Path:  filepath.Join(filepath.Dir(path), "postgres"),
		Env:   []string{"LC_ALL=C"}, // keeps the caller's PG* variables and language out
		Ready: "ready to accept connections",
		Quit:  syscall.SIGQUIT,
	}}}

	create := dir.Command(ctx, path, "-D", "data", "-U", "postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
	create.Env = p.spec.Env
	if out, err := create.CombinedOutput(); err != nil {
		p.Stop()
		return nil, fmt.Errorf("initdb in %s: %w\n%s", dir.Path, err, out)
	}

	err = proc.OnFreePort(func(port int) error {
		p.Addr = proc.Addr(port)
		p.URL = "postgres://postgres@" + p.Addr + "/postgres?sslmode=disable"
		p.spec.Args = append([]string{
			"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(port),
			"-c", "unix_socket_directories=",
			"-c", "max_connections=500",
			"-c", "fsync=off",
			"-c", "dynamic_shared_memory_type=mmap", // in the folder, so that a kill leaks none
		}, args...)
		return p.start(ctx)
	})
	if err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}
