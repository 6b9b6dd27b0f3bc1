// A checkout that stays one order through a double click, a dead worker and a failover.
package main

import (
	"context"

	"idemtoken"
)

// On an error, say "please try again", and log it. A *idemtoken.Refused with a Status other than 409 or 410 is a
// fault in this call, which another try would not help.
func checkout(ctx context.Context, idem idemtoken.Client, cart Cart, orders Orders) (int64, error) {
	// A lease lets Place run again after an error or a crash. So a charge in it needs the provider's idempotency key.
	op := idemtoken.Operation{Scope: "pay", Subject: cart.User, Key: cart.ID, FirstSentAt: cart.CreatedAt, LeaseSeconds: 5, WaitMs: 8000}
	outcome, err := idemtoken.Once(ctx, idem, op,
		func(idemtoken.Grant) (int64, error) { return orders.Place(cart) },
		func() (int64, bool, error) { return orders.IDOf(cart) })
	return outcome.Result, err
}
