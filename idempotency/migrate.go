package idempotency

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/internal/ledgerdb"
)

// A migration's version is its place in the order of names, counted from 1.
//
//go:embed migrations/*.sql
var migrations embed.FS

// Migrate creates or updates the tables of guards and the outbox, in the first schema of the
// search_path. It is safe to repeat and to run concurrently. It refuses a schema from a newer release.
func (l *Ledger) Migrate(ctx context.Context) error {
	// Read committed, so that a caller who waited for the lock sees what its holder did.
	err := pgx.BeginTxFunc(ctx, l.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			SET LOCAL idle_in_transaction_session_timeout = '10s';
			SELECT pg_advisory_xact_lock(hashtext('stint_migrations'), hashtext(current_schema()));
			CREATE TABLE IF NOT EXISTS stint_migrations (
				version    integer PRIMARY KEY,
				applied_at timestamptz NOT NULL DEFAULT now())`)
		if err != nil {
			return err
		}
		applied, err := schemaVersion(ctx, tx.Conn())
		if err != nil {
			return err
		}
		pending, err := migrationsAfter(applied)
		for i, name := range pending {
			if err := apply(ctx, tx, name, applied+i+1); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

// PendingMigrations names the migrations that [Ledger.Migrate] would apply, and changes nothing.
// A schema from a newer release is an error.
func (l *Ledger) PendingMigrations(ctx context.Context) ([]string, error) {
	var applied int
	err := l.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		applied, err = schemaVersion(ctx, conn)
		return err
	})
	if err != nil && !errors.Is(err, ledgerdb.ErrNotMigrated) {
		return nil, err
	}
	return migrationsAfter(applied)
}

func schemaVersion(ctx context.Context, conn *pgx.Conn) (version int, err error) {
	err = conn.QueryRow(ctx, `SELECT coalesce(max(version), 0) FROM stint_migrations`, pgx.QueryExecModeExec).Scan(&version)
	return version, err
}

func migrationsAfter(version int) ([]string, error) {
	files, err := fs.ReadDir(migrations, "migrations")
	if err != nil {
		return nil, err
	}
	if version > len(files) {
		return nil, fmt.Errorf("the database has schema version %d, and this release of stint knows only %d: upgrade stint", version, len(files))
	}
	var names []string
	for _, file := range files[version:] {
		names = append(names, file.Name())
	}
	return names, nil
}

func apply(ctx context.Context, tx pgx.Tx, name string, version int) error {
	sql, err := migrations.ReadFile(path.Join("migrations", name))
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, string(sql)); err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `INSERT INTO stint_migrations (version) VALUES ($1)`, pgx.QueryExecModeExec, version)
	return err
}
