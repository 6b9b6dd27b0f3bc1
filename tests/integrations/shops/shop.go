// As shop.py.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"idemtoken"
)

type Cart struct {
	User, ID  string
	CreatedAt time.Time
}

type Orders struct{ table, scene string }

func (o Orders) Place(Cart) (int64, error) {
	time.Sleep(300 * time.Millisecond)
	if o.scene == "rolls back" {
		return 0, idemtoken.ErrNoEffect
	}
	if o.scene != "dies before" {
		file, _ := os.OpenFile(o.table, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		fmt.Fprintln(file, "order")
	}
	if strings.HasPrefix(o.scene, "dies") {
		os.Exit(9)
	}
	return 1001, nil
}

func (o Orders) IDOf(Cart) (int64, bool, error) {
	if o.scene == "find fails" {
		return 0, false, errors.New("the table is away")
	}
	_, err := os.Stat(o.table)
	return 1001, err == nil, nil
}

func play(ctx context.Context, idem idemtoken.Client, cart Cart, orders Orders) (any, error) {
	op := idemtoken.Operation{Scope: "pay", Subject: "42", Key: cart.ID, FirstSentAt: cart.CreatedAt}
	switch verb, token, _ := strings.Cut(orders.scene, " "); verb {
	case "status":
		status, err := idem.Status(ctx, op)
		return status.State, err
	case "cancel":
		return "cancelled", idem.Cancel(ctx, op)
	case "issue":
		return idem.Issue(ctx, "pay", "42", idemtoken.Limits{TTLSeconds: 7200, MaxLive: 1})
	case "hurried":
		idem.Deadline = time.Second
		return idem.Status(ctx, op)
	case "bare", "flush":
		if token != "" {
			op = idemtoken.Operation{Scope: "pay", Subject: "42", Token: token}
		}
		outcome, err := idemtoken.Once(ctx, idem, op,
			func(idemtoken.Grant) (int64, error) { return orders.Place(cart) },
			func() (int64, bool, error) { return orders.IDOf(cart) })
		return fmt.Sprint(map[bool]string{false: "ran ", true: "replayed "}[outcome.Replayed], outcome.Result), err
	}
	id, err := checkout(ctx, idem, cart, orders)
	if refused, isRefused := err.(*idemtoken.Refused); isRefused && refused.Status == 409 {
		return "again", nil
	}
	return id, err
}

func main() {
	defer idemtoken.Flush()
	createdAt, _ := time.Parse(time.RFC3339, os.Args[3])
	cart := Cart{"42", filepath.Base(os.Args[2]), createdAt}
	text, err := play(context.Background(), idemtoken.Client{URL: os.Args[1]}, cart, Orders{os.Args[2], os.Args[4]})
	if refused, isRefused := err.(*idemtoken.Refused); isRefused {
		text = refused.Code + " " + refused.Reason
	} else if err != nil {
		text = "again"
	}
	fmt.Println(text)
}
