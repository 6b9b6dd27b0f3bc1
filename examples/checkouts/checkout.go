// A checkout that stays one order through a double click, a dead worker and a failover.
package main

import (
	"context"

	"idemtoken"
)

// On any error, say "please try again". A repeat is always safe.
func checkout(ctx context.Context, idem idemtoken.Client, cart Cart, orders Orders) (int64, error) {
	op := idemtoken.Operation{Scope: "pay", Subject: cart.User, Key: cart.ID, LeaseSeconds: 5, WaitMs: 8000}
	outcome, err := idemtoken.RunWith(ctx, idem, op, idemtoken.Options{FirstSentAt: cart.CreatedAt},
		func(idemtoken.Grant) (int64, error) { return orders.Place(cart) },
		func() (int64, bool, error) { return orders.IDOf(cart) })
	return outcome.Result, err
}
