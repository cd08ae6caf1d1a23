package jobs

import (
	"bytes"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"strings"
	"sync/atomic"
	"testing"

	gomail "github.com/wneessen/go-mail"

	"github.com/stintjobs/stint/dev/local/smtpd"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/runnertest"
)

func TestWhatAnSMTPFaultCosts(t *testing.T) {
	t.Parallel()
	// The fault lasts for the first night.
	type result struct{ Tries, NextNight, InDoubt int }
	givenUp, retried := result{Tries: 1}, result{Tries: 10, NextNight: 1}
	for name, c := range map[string]struct {
		recipient, dot error
		want           result
	}{
		"unknown recipient":    {recipient: smtpd.Reply(550, "<ada@example.com>: no such user"), want: givenUp},
		"busy at RCPT":         {recipient: smtpd.Reply(450, "Greylisted"), want: retried},
		"our sender at RCPT":   {recipient: smtpd.Reply(550, "Sender address rejected"), want: retried},
		"no relaying":          {recipient: smtpd.Reply(554, "Relay access denied"), want: retried},
		"our login at RCPT":    {recipient: smtpd.Reply(530, "Log in first"), want: retried},
		"busy at the dot":      {dot: smtpd.Reply(451, "Try later"), want: retried},
		"our sender at dot":    {dot: smtpd.Reply(554, "Email address is not verified"), want: result{Tries: 1, NextNight: 1}},
		"no answer to the dot": {dot: smtpd.ErrHangUp, want: result{Tries: 1, InDoubt: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var tries atomic.Int32
			var mended atomic.Bool
			fault := func(err error) error { return map[bool]error{false: err}[mended.Load()] }
			h := runnertest.New(t)
			overSMTP(t, h, smtpd.Options{
				OnRecipient: func(string) error { tries.Add(1); return fault(c.recipient) },
				OnMessage:   func(smtpd.Message) error { return fault(c.dot) },
			})
			wantEnd(t, h.Wait(h.Enqueue(nightly)), job.Failed, "1 of 1 children failed")
			equal(t, "reminded_at is set", queryText(t, h, reminded) == "1", c.want.InDoubt == 1)
			first := int(tries.Swap(0))
			mended.Store(true)
			wantEnd(t, h.Wait(h.Enqueue(nightly)), job.Completed, "")
			equal(t, "result", result{first, int(tries.Load()), inDoubt(t, h)}, c.want)
		})
	}
}

func TestTLSAndCredentialsComeFromTheURL(t *testing.T) {
	t.Parallel()
	for _, security := range []smtpd.Security{smtpd.Plain, smtpd.StartTLS, smtpd.ImplicitTLS} {
		h := runnertest.New(t)
		server := overSMTP(t, h, smtpd.Options{Security: security, Username: "me@example.com", Password: "p@ss/w:rd"})
		wantEnd(t, h.Wait(h.Enqueue(nightly)), job.Completed, "")
		equal(t, "recipients", recipients(server), []string{"ada@example.com"})
	}
}

func TestAWrongPasswordCostsNoDocumentItsReminder(t *testing.T) {
	t.Parallel()
	server := smtpd.For(t, smtpd.Options{Username: "me", Password: "right"})
	h := serve(t, runnertest.New(t), Config{SMTPURL: "smtp://me:hunter2@" + server.Addr, MailFrom: from})
	h.Exec(oneDocument)
	h.Wait(h.Enqueue(nightly))
	item := runnertest.Enqueued(h, job.Kind[int64]("reminders.item"))[0]
	wantEnd(t, item.Record, job.Failed, "535")
	equal(t, "the error shows the password", strings.Contains(item.Error, "hunter2"), false)

	mended := serveWith(t, runnertest.New(t), Config{SMTPURL: server.URL, MailFrom: from}, h.Ledger())
	mended.Wait(mended.Enqueue(nightly))
	equal(t, "recipients", recipients(server), []string{"ada@example.com"})
}

func TestCredentialsNeedTLSAwayFromLoopback(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]gomail.TLSPolicy{
		"smtp://me:pw@mail.example.com":      gomail.TLSMandatory,
		"smtp://me:pw@localhost.example.com": gomail.TLSMandatory,
		"smtp://me:pw@192.0.2.1":             gomail.TLSMandatory,
		"smtp://me:pw@[::1]:25":              gomail.TLSOpportunistic,
		"smtp://mail.example.com":            gomail.TLSOpportunistic,
	} {
		server, err := parseSMTP(address, from)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, address, server.startTLS(), want)
	}
}

func TestTitlesAndAddressesStayText(t *testing.T) {
	t.Parallel()
	server := smtpd.For(t, smtpd.Options{})
	h := serve(t, runnertest.New(t), Config{SMTPURL: server.URL, MailFrom: from})
	titles := map[string]string{
		"ada@example.com":  "Résumé 履歴書 🙂 100%",
		"bob@example.com":  "Hi\r\nBcc: eve@example.com\r\n\r\n.\r\n",
		"long@example.com": strings.Repeat("x", 5000),
		"eve@example.com\r\nBcc: mallory@example.com": "two lines",
		"one@example.com, two@example.com":            "two addresses",
	}
	for owner, title := range titles {
		h.Exec(`INSERT INTO documents (owner_email, title) VALUES ($1, $2)`, owner, title)
	}
	wantEnd(t, h.Wait(h.Enqueue(nightly)), job.Failed, "2 of 5 children failed")
	equal(t, "recipients", recipients(server), []string{"ada@example.com", "bob@example.com", "long@example.com"})

	subjects := map[string]string{}
	for _, m := range server.Messages() {
		parsed, err := mail.ReadMessage(bytes.NewReader(m.Data))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "Bcc", parsed.Header.Get("Bcc"), "")
		subjects[m.To[0]], _ = new(mime.WordDecoder).DecodeHeader(parsed.Header.Get("Subject"))
		if body, _ := io.ReadAll(quotedprintable.NewReader(parsed.Body)); !bytes.Contains(body, []byte(oneLine(titles[m.To[0]]))) {
			t.Errorf("the title is not in %q", body)
		}
	}
	equal(t, "subjects", subjects, map[string]string{
		"ada@example.com":  "Reminder: Résumé 履歴書 🙂 100%",
		"bob@example.com":  "Reminder: Hi Bcc: eve@example.com .",
		"long@example.com": "Reminder: " + strings.Repeat("x", 200),
	})
}
