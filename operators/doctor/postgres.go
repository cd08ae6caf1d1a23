package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/stintjobs/stint/idempotency"
)

func checkLedger(ctx context.Context, ledger *idempotency.Ledger) []Finding {
	if ledger == nil {
		return []Finding{finding("postgres", Unknown, "no database is configured", "Set STINT_DATABASE_URL if jobs use guards or the outbox.")}
	}
	ping := func() error { return ledger.Pool().Ping(ctx) }
	if err := ping(); err != nil {
		return []Finding{finding("postgres", Fail, err.Error(),
			"Check STINT_DATABASE_URL: the host, the password, the database and sslmode. The server must be reachable from here.")}
	}
	found := []Finding{finding("postgres", OK, "connected", ""), roundTrip("postgres-round-trip", ping)}

	pending, err := ledger.PendingMigrations(ctx)
	switch {
	case err != nil:
		return append(found, finding("migrations", Fail, err.Error(), "Use the latest stint, with a role that may read stint_migrations."))
	case len(pending) > 0:
		return append(found, finding("migrations", Fail, "not applied: "+strings.Join(pending, ", "),
			`Run: stint migrate. Or send the cron function {"migrate": true}.`))
	}
	return append(found, finding("migrations", OK, "up to date", ""), effects(ctx, ledger))
}

func effects(ctx context.Context, ledger *idempotency.Ledger) Finding {
	const check = "effects"
	inDoubt, err := ledger.CountInDoubt(ctx)
	switch {
	case err != nil:
		return finding(check, Fail, err.Error(), "Let the database role read and write stint_effects.")
	case inDoubt > 0:
		return finding(check, Warn, fmt.Sprintf("%d in doubt", inDoubt), "Run: stint effects list --state in-doubt. Then settle each with stint effects resolve.")
	}
	return finding(check, OK, "none in doubt", "")
}
