package jobs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
)

// Charge charges an order once, however many jobs ask for it, and records the payment.
// Make its jobs with [NewCharge].
const Charge = job.Kind[Order]("charge")

// Order is the arguments of a [Charge].
type Order struct {
	ID string `json:"order_id"`
	// Amount is in the currency's smallest unit, such as cents.
	Amount int64 `json:"amount"`
	// Currency is a three-letter code, such as "usd".
	Currency string `json:"currency"`
	// Customer is the provider's id of who pays, if it needs one.
	Customer string `json:"customer,omitempty"`
}

// NewCharge makes the job for an order. Its id comes from the order's, so a second one is a duplicate.
func NewCharge(o Order) job.Job { return Charge.New(o).ID("charge-" + o.ID) }

var currencyCode = regexp.MustCompile(`^[a-z]{3}$`)

func (o Order) validate() error {
	switch {
	case o.ID == "":
		return errors.New("order_id is missing")
	case o.Amount <= 0:
		return errors.New("amount must be above 0, in the currency's smallest unit")
	case !currencyCode.MatchString(o.Currency):
		return errors.New(`currency must be a three-letter code, such as "usd"`)
	}
	return job.CheckName("order_id", o.ID)
}

type charges struct {
	provider
	ledger *idempotency.Ledger
	unset  error // names a setting that is missing
}

func chargeOptions(c Config, ledger *idempotency.Ledger) (runner.Option, error) {
	unset := cmp.Or(
		need("STINT_CHARGE_API_URL", c.ChargeAPIURL != ""),
		need("STINT_CHARGE_API_KEY", c.ChargeAPIKey != ""),
		need("STINT_DATABASE_URL", ledger != nil),
	)
	return runner.Handle(Charge, charges{provider{c.ChargeAPIURL, c.ChargeAPIKey}, ledger, unset}.charge),
		errors.Join(checkURL("STINT_CHARGE_API_URL", c.ChargeAPIURL), checkKey("STINT_CHARGE_API_KEY", c.ChargeAPIKey))
}

func (c charges) charge(ctx context.Context, o Order) error {
	o.Currency = strings.ToLower(o.Currency)
	if err := cmp.Or(c.unset, job.Permanent(o.validate())); err != nil {
		return err
	}
	if paid, err := c.paid(ctx, o); paid || err != nil {
		return err
	}
	outcome, err := idempotency.Keyed(ctx, c.ledger, idempotency.Guard{Operation: "charge", Key: o.ID, Input: o},
		func(ctx context.Context, key string, _ idempotency.None) (string, error) {
			return c.request(ctx, key, o)
		})
	if err != nil {
		return err
	}
	if outcome.Skipped {
		return job.Permanent(errors.New("an earlier charge for this order was declined: clear that with `stint effects resolve`"))
	}
	// After a kill here, the guard replays the charge's id and this runs again.
	_, err = c.ledger.Pool().Exec(ctx, `
		INSERT INTO payments (order_id, amount, currency, charge_id) VALUES ($1, $2, $3, nullif($4, ''))
		ON CONFLICT (order_id) DO NOTHING`, o.ID, o.Amount, o.Currency, outcome.Result)
	return err
}

// paid stops a second charge once the ledger has pruned its row. A payment is recorded only
// after its effect is settled, so returning early here leaves the guard nothing to finish.
func (c charges) paid(ctx context.Context, o Order) (bool, error) {
	var same bool
	err := c.ledger.Pool().QueryRow(ctx, `SELECT amount = $2 AND currency = $3 FROM payments WHERE order_id = $1`,
		o.ID, o.Amount, o.Currency).Scan(&same)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return false, nil
	case err == nil && !same:
		return true, job.Permanent(errors.New("the order was already charged, with another amount or currency"))
	}
	return err == nil, err
}

// request returns the provider's id of the charge.
func (c charges) request(ctx context.Context, key string, o Order) (string, error) {
	form := url.Values{"amount": {strconv.FormatInt(o.Amount, 10)}, "currency": {o.Currency}, "metadata[order_id]": {o.ID}}
	if o.Customer != "" {
		form.Set("customer", o.Customer)
	}
	r, err := c.post(ctx, "v1/charges", key, "application/x-www-form-urlencoded", []byte(form.Encode()))
	switch {
	case err != nil:
		return "", err
	case r.status == http.StatusPaymentRequired:
		return "", idempotency.Refused(r.failure())
	case r.status == http.StatusBadRequest && bytes.Contains(r.body, []byte("idempotency_error")):
		// The provider has seen this order with other details, and may have charged it. The effect is in doubt.
		return "", job.Permanent(r.failure())
	case r.status == http.StatusBadRequest:
		return "", idempotency.NotDone(job.Permanent(r.failure()))
	case !r.ok():
		return "", r.verdict()
	}
	var charge struct{ ID string }
	if json.Unmarshal(r.body, &charge) != nil || charge.ID == "" {
		return "", fmt.Errorf("the provider answered %d without the charge's id", r.status)
	}
	return charge.ID, nil
}
