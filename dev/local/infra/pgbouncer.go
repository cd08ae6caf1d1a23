package infra

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proc"
)

// A PgBouncer pools connections to a private schema, in transaction mode.
type PgBouncer struct {
	URL       string // through the pooler
	DirectURL string // to the same schema, past it
}

const pgBouncerConfig = `[databases]
app = %s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = %d
max_client_conn = 500
`

// NewPgBouncer starts a pooler with poolSize server connections, in front of a new local.DatabaseURL.
func NewPgBouncer(t testing.TB, poolSize int) *PgBouncer {
	t.Helper()
	path, err := proc.Program{Names: []string{"pgbouncer"}, Globs: []string{"/usr/sbin/pgbouncer"}, Apt: "pgbouncer", Brew: "pgbouncer"}.Find(t.Context())
	check(t, err)
	b := &PgBouncer{DirectURL: local.DatabaseURL(t)}
	server, err := pgconn.ParseConfig(b.DirectURL)
	check(t, err)

	// PgBouncer refuses search_path from a client, so it sets the schema itself.
	database := fmt.Sprintf("host=%s port=%d dbname=%s user=%s connect_query='SET search_path TO %s'",
		server.Host, server.Port, quote(server.Database), quote(server.User), server.RuntimeParams["search_path"])
	if server.Password != "" {
		database += " password=" + quote(server.Password)
	}

	dir, err := proc.NewUnprivilegedDir("pgbouncer")
	check(t, err)
	t.Cleanup(dir.Remove)
	check(t, proc.OnFreePort(func(port int) error {
		b.URL = "postgres://app@" + proc.Addr(port) + "/app?sslmode=disable"
		check(t, dir.Write("pgbouncer.ini", fmt.Sprintf(pgBouncerConfig, database, port, poolSize)))
		process, err := dir.Start(t.Context(), proc.Spec{Path: path, Args: []string{"pgbouncer.ini"}, Ready: "process up"})
		if err == nil {
			t.Cleanup(process.Stop)
		}
		return err
	}))
	return b
}

func quote(value string) string { return "'" + strings.ReplaceAll(value, "'", "''") + "'" }
