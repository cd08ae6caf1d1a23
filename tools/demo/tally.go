package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/stintjobs/stint/idempotency"
)

// tally is what became of the mails, by the SMTP server's account and the ledger's.
type tally struct {
	due, once, twice, lost int
	// inDoubt is what the ledger lists, and doubtedButArrived how many of those the server has.
	inDoubt, doubtedButArrived int
	// unwanted mails were for documents that were not due.
	unwanted, timeouts int
}

func (s *stage) count(ctx context.Context, due []document) (tally, error) {
	mails := map[string]int{}
	for _, message := range s.smtp.Messages() {
		for _, to := range message.To {
			mails[to]++
		}
	}
	doubted := map[string]bool{}
	for query := (idempotency.Query{State: idempotency.StateInDoubt}); ; {
		page, err := s.ledger.Effects(ctx, query)
		if err != nil {
			return tally{}, err
		}
		for _, effect := range page.Effects {
			doubted[effect.Key] = true
		}
		if query.Cursor = page.Next; page.Next == "" {
			return newTally(due, mails, doubted), nil
		}
	}
}

// newTally takes the mails by owner, and the doubts by document id.
func newTally(due []document, mails map[string]int, doubted map[string]bool) tally {
	t := tally{due: len(due), inDoubt: len(doubted), unwanted: len(mails)}
	for _, d := range due {
		switch n := mails[d.Owner]; {
		case n > 1:
			t.twice++
		case n == 1:
			t.once++
		case !doubted[d.ID]:
			t.lost++
		}
		if mails[d.Owner] > 0 {
			t.unwanted--
			if doubted[d.ID] {
				t.doubtedButArrived++
			}
		}
	}
	return t
}

func (t tally) print() {
	fmt.Printf(`
due                %5d
delivered once     %5d
delivered twice    %5d
in doubt           %5d  listed for an operator, and not sent again; %d of them did arrive
lost               %5d
platform timeouts  %5d
`, t.due, t.once, t.twice, t.inDoubt, t.doubtedButArrived, t.lost, t.timeouts)
}

func (t tally) check() error {
	switch {
	case t.twice+t.lost+t.timeouts > 0:
		return errors.New("delivered twice, lost and platform timeouts must all be 0")
	case t.unwanted > 0:
		return fmt.Errorf("%d owners got a mail that was not due", t.unwanted)
	}
	return nil
}
