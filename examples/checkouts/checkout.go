// The cart recipe of docs/recipes.md: one order through a double click, two tabs and a restart of the store.
package main

import (
	"context"

	"idemtoken"
)

// On an error, say "please try again", and log it. A *idemtoken.Refused with a Status other than 409 or 410 is a
// fault in this call, which another try would not help.
func checkout(ctx context.Context, idem idemtoken.Client, cart Cart, orders Orders) (int64, error) {
	// 30 seconds is the longest that Place can take. The lookup must find only an order that is paid.
	op := idemtoken.Operation{Scope: "pay", Subject: cart.User, Key: cart.ID, FirstSentAt: cart.CreatedAt, RecoverAfterSeconds: 30, WaitMs: 5000}
	outcome, err := idemtoken.Once(ctx, idem, op,
		func(idemtoken.Grant) (int64, error) { return orders.Place(cart) },
		func() (int64, bool, error) { return orders.IDOf(cart) })
	return outcome.Result, err
}
