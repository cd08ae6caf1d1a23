package main

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/emulator"
	"github.com/stintjobs/stint/dev/local/smtpd"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/queue"
)

// stage is the servers that the demo runs on.
type stage struct {
	lambda *emulator.Emulator
	smtp   *smtpd.Server
	queue  *queue.Queue
	ledger *idempotency.Ledger
	stops  []func()

	// The function is killed while it waits for the reply to mail number killAt.
	arrived, killAt atomic.Int64
	killed          atomic.Bool
}

func (s *stage) start(ctx context.Context, binary string) error {
	redis, err := local.StartRedis(ctx)
	if err != nil {
		return err
	}
	s.stops = append(s.stops, redis.Stop)
	postgres, err := local.StartPostgres(ctx)
	if err != nil {
		return err
	}
	s.stops = append(s.stops, postgres.Stop)
	if s.smtp, err = smtpd.Start(smtpd.Options{Delay: smtpDelay, OnMessage: s.receive}); err != nil {
		return err
	}
	s.stops = append(s.stops, s.smtp.Stop)
	if s.queue, err = queue.Open(redis.URL, queue.Config{}); err != nil {
		return err
	}
	s.stops = append(s.stops, func() { _ = s.queue.Close() })
	if s.ledger, err = idempotency.Open(ctx, postgres.URL); err != nil {
		return err
	}
	s.stops = append(s.stops, s.ledger.Close)
	s.lambda, err = emulator.Start(ctx, emulator.Function{Binary: binary, Timeout: functionTimeout, Env: []string{
		"STINT_REDIS_URL=" + redis.URL, "STINT_DATABASE_URL=" + postgres.URL,
		"STINT_SMTP_URL=" + s.smtp.URL, "STINT_MAIL_FROM=Documents <documents@example.com>",
	}})
	if err != nil {
		return err
	}
	s.stops = append(s.stops, s.lambda.Stop)
	return nil
}

func (s *stage) stop() {
	for _, stop := range slices.Backward(s.stops) {
		stop()
	}
}

// receive holds a reply back until the kill is made, so that it lands in mid-batch on a slow machine too.
func (s *stage) receive(smtpd.Message) error {
	if s.arrived.Add(1) == s.killAt.Load() {
		s.killed.Store(true)
		_ = s.lambda.KillFunction() // A run without a kill fails at its end.
	}
	return nil
}

// document is one that is due a reminder. No two have the same owner.
type document struct{ ID, Owner string }

// seed has the function create the tables, fills them, and returns the documents that are due.
func (s *stage) seed(ctx context.Context, count int) ([]document, error) {
	result, err := s.lambda.Invoke(ctx, []byte(`{"migrate": true}`))
	if err != nil {
		return nil, err
	}
	if _, err := reportOf(result); err != nil {
		return nil, fmt.Errorf("migrate: %w\n%s", err, s.lambda.Logs())
	}
	rows, _ := s.ledger.Pool().Query(ctx, `
		WITH made AS (
			INSERT INTO documents (id, owner_email, title, created_at, downloaded_at)
			SELECT n, 'owner' || n || '@example.com', 'Résumé ' || n,
				now() - interval '1 day' * CASE WHEN n % 10 = 7 THEN 45 ELSE n % 29 END,
				CASE WHEN n % 10 = 3 THEN now() END
			FROM generate_series(1, $1::int) AS n RETURNING *)
		SELECT id::text, owner_email FROM made WHERE id % 10 NOT IN (3, 7)`, count)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[document])
}
