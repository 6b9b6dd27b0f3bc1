package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"driver/idemtoken"
)

type receipt struct{ Order int }

func work(idemtoken.Grant) (receipt, error) {
	if os.Args[5] == "fail" {
		return receipt{}, fmt.Errorf("out of stock: %w", idemtoken.ErrNoEffect)
	}
	fmt.Println("worked")
	if os.Args[5] == "crash" {
		return receipt{}, errors.New("crashed")
	}
	return receipt{1001}, nil
}

func main() {
	idem := idemtoken.New(os.Args[1])
	idem.APIKey = os.Args[2]
	op := idemtoken.Operation{Scope: "pay", Subject: "42", Fingerprint: []string{"mug"}, WaitMs: 50, LeaseSeconds: 600}
	switch os.Args[3] {
	case "issue":
		token, err := idem.Issue(context.Background(), "pay", "42")
		if err != nil {
			panic(err)
		}
		fmt.Println(token)
		return
	case "token":
		op.Token = os.Args[4]
	case "key":
		op.Key = os.Args[4]
	}

	var refused *idemtoken.Refused
	switch result, replayed, err := idemtoken.Once(context.Background(), idem, op, work); {
	case errors.Is(err, idemtoken.ErrNoEffect):
		fmt.Println("no effect")
	case errors.Is(err, idemtoken.ErrUnavailable):
		fmt.Println("unavailable")
	case errors.As(err, &refused):
		fmt.Println("refused", refused.Code)
	case err != nil:
		fmt.Println(err)
	case replayed:
		fmt.Println("replayed", result.Order)
	default:
		fmt.Println("ran", result.Order)
	}
}
