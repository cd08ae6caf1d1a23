package devstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stintjobs/stint/dev/local/smtpd"
)

// mailboxRoutes shows the mail, and has the two buttons that make more of it.
func (s *Stack) mailboxRoutes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{$}", s.showMail)
	routes.HandleFunc("POST /documents", action(s.AddDocuments, "Added documents. Enqueue reminders to mail their owners."))
	routes.HandleFunc("POST /kill", action(s.KillInMidMail,
		"Killed an invocation in mid-mail. The dashboard shows it within a few seconds, and the mail in doubt within half a minute."))
	return http.NewCrossOriginProtection().Handler(routes)
}

func action(do func(context.Context) error, done string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := do(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprintln(w, done)
	}
}

func (s *Stack) showMail(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Refresh", "2")
	messages := s.Mail.Messages()
	fmt.Fprintf(w, "Mails received: %d, newest first\n", len(messages))
	for _, m := range slices.Backward(messages) {
		fmt.Fprintf(w, "\n%s\n%s", strings.Repeat("-", 72), m.Data)
	}
}

// DueDocuments is how many of the documents that [Stack.AddDocuments] adds are due a reminder.
const DueDocuments = 5

// AddDocuments adds some documents that are due a reminder, one that was downloaded and one that is too old.
// The stack starts with one such set.
func (s *Stack) AddDocuments(ctx context.Context) error {
	_, err := s.ledger.Pool().Exec(ctx, `
		INSERT INTO documents (owner_email, title, created_at, downloaded_at)
		SELECT 'owner' || id || '@example.com', 'Report ' || id,
			now() - CASE n WHEN -1 THEN interval '40 days' ELSE interval '2 days' END, CASE n WHEN 0 THEN now() END
		FROM generate_series(-1, $1::int) n, LATERAL (SELECT coalesce(max(id), 0) + n + 2 AS id FROM documents) next`, DueDocuments)
	return err
}

// InterruptedOwner is the recipient of the mail that [Stack.KillInMidMail] leaves in doubt.
const InterruptedOwner = "interrupted@example.com"

// KillInMidMail adds a document, starts the reminders, and kills the invocation when that document's
// mail has arrived and is not yet acknowledged. Ticks then recover the job, and the mail ends in doubt.
func (s *Stack) KillInMidMail(ctx context.Context) error {
	killed := make(chan struct{})
	if !s.killed.CompareAndSwap(nil, &killed) {
		return errors.New("a kill is already under way")
	}
	defer s.killed.CompareAndSwap(&killed, nil)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	if _, err := s.ledger.Pool().Exec(ctx, `INSERT INTO documents (owner_email, title) VALUES ($1, 'Contract')`, InterruptedOwner); err != nil {
		return err
	}
	s.background.Go(func() {
		_, _ = s.Cron.Invoke(context.WithoutCancel(ctx), []byte(`{"enqueue": [{"kind": "reminders"}]}`))
	})
	select {
	case <-killed:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the mail was never sent (is the queue paused?): %w", ctx.Err())
	}
}

func (s *Stack) onMail(m smtpd.Message) error {
	s.logf("mail      to %q", strings.Join(m.To, ", "))
	if !slices.Contains(m.To, InterruptedOwner) {
		return nil
	}
	killed := s.killed.Swap(nil)
	if killed == nil {
		return nil
	}
	s.Cron.KillRunning()
	close(*killed)
	return smtpd.ErrHangUp
}
