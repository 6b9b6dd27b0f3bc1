// A checkout that stays one order through a double click, a dead worker and a failover.
package main

import (
	"context"

	"idemtoken"
)

// On any error, say "please try again".
func checkout(ctx context.Context, idem idemtoken.Client, cart Cart, orders Orders) (int64, error) {
	// A lease lets Place run again after an error or a crash. So a charge in it needs the provider's idempotency key.
	op := idemtoken.Operation{Scope: "pay", Subject: cart.User, Key: cart.ID, FirstSentAt: cart.CreatedAt, LeaseSeconds: 5, WaitMs: 8000}
	outcome, err := idemtoken.Once(ctx, idem, op,
		func(idemtoken.Grant) (int64, error) { return orders.Place(cart) },
		func() (int64, bool, error) { return orders.IDOf(cart) })
	return outcome.Result, err
}
