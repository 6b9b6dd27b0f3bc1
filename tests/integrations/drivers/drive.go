package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"idemtoken"
)

type line struct{ Name string }

type payment struct {
	Currency string
	cents    int
}

type receipt struct {
	Order, ID int64
	Rate      float64
	Lines     []line
	Note      any
}

var (
	job     = map[string]string{}
	rich    = receipt{ID: math.MaxInt64, Rate: 0.1, Lines: []line{{"é😀\x00"}}, Note: "19.90"}
	crashed = errors.New("crashed")
)

func number(name string) int {
	value, _ := strconv.Atoi(job[name])
	return value
}

func fingerprint() any {
	quantity := number("quantity")
	return map[string]any{
		"plain":    []any{"mug", quantity},
		"rich1":    struct{ Quantity *int }{&quantity},
		"rich2":    time.Date(2027, 1, quantity, 0, 0, 0, 0, time.UTC),
		"rich3":    big.NewInt(math.MaxInt64 - int64(quantity)),
		"rich4":    map[int][]byte{7: {byte(quantity)}},
		"opaque":   struct{ quantity int }{quantity},
		"hidden":   payment{"EUR", quantity},
		"ordinary": map[string]any{"day": time.Date(2027, 1, quantity, 0, 0, 0, 0, time.UTC), "coupon": nil},
		"set":      map[int]bool{quantity: true, 10 - quantity: true},
	}[job["fingerprint"]]
}

func work(grant idemtoken.Grant, interrupt func()) (receipt, error) {
	if job["work"] == "fail" {
		return receipt{}, fmt.Errorf("out of stock: %w", idemtoken.ErrNoEffect)
	}
	fmt.Println("worked")
	switch job["work"] {
	case "crash":
		return receipt{}, crashed
	case "wait":
		fmt.Println(grant.Handle)
		fmt.Scanln()
	case "grant":
		if grant.Reason == "" {
			grant.Reason = "none"
		}
		fmt.Println(grant.Takeover, grant.Reason, grant.Fence)
	case "nested":
		job["work"] = "fail"
		idem := idemtoken.Client{URL: job["url"], APIKey: job["api_key"]}
		_, err := idemtoken.Once(context.Background(), idem, named("-inner"), workOfAnyType, nil)
		return receipt{}, fmt.Errorf("the inner step: %w", err)
	case "interrupted":
		interrupt()
	case "unserialisable":
		return receipt{Rate: math.NaN()}, nil
	case "lossy":
		return receipt{Note: int64(math.MaxInt64)}, nil
	case "large":
		return receipt{Note: strings.Repeat("x", 1_100_000)}, nil
	case "huge":
		return receipt{Note: strings.Repeat("x", 20_000_000)}, nil
	case "rich":
		return rich, nil
	}
	return receipt{Order: 1001}, nil
}

type marking struct{}

func (marking) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("X-Own-Client", "yes")
	return http.DefaultTransport.RoundTrip(request)
}

// overlap has two calls in their work before either fails. The second fails after the first call has ended.
func overlap(ctx context.Context, idem idemtoken.Client) error {
	var working sync.WaitGroup
	working.Add(2)
	fail := func(suffix string, wait func()) error {
		_, err := idemtoken.Once(ctx, idem, named(suffix), func(idemtoken.Grant) (any, error) {
			working.Done()
			wait()
			return nil, idemtoken.ErrNoEffect
		}, nil)
		return err
	}
	first := make(chan error)
	go func() { first <- fail("", working.Wait) }()
	return fail("-other", func() { show("", <-first) })
}

func drive() (string, error) {
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	if job["context"] != "" {
		limited, cancel := context.WithTimeout(ctx, time.Duration(number("context"))*time.Second)
		defer cancel()
		ctx = limited
	}
	if job["cancel_after_ms"] != "" {
		time.AfterFunc(time.Duration(number("cancel_after_ms"))*time.Millisecond, interrupt)
	}
	idem := idemtoken.Client{URL: job["url"], APIKey: job["api_key"], Deadline: time.Duration(number("deadline")) * time.Second}
	if job["http"] == "own" {
		idem.HTTP = &http.Client{Transport: marking{}}
	}
	op := idemtoken.Operation{
		Scope: "pay", Subject: "42", Fingerprint: fingerprint(), WaitMs: number("wait"),
		LeaseSeconds: number("lease"), RecoverAfterSeconds: number("recover"),
		NoRenew: job["renew"] != "yes", CompletesInTransaction: job["transaction"] == "yes",
	}
	op.FirstSentAt, _ = time.Parse(time.RFC3339, job["first_sent_at"])
	if job["kind"] == "key" {
		op.Key = job["name"]
	} else if job["name"] != "missing" {
		op.Token = job["name"]
	}

	switch job["work"] {
	case "show":
		return fmt.Sprintf("%v %+v %#v", idem, &idem, idem), nil
	case "issue":
		tokens := make([]string, number("quantity"))
		var err error
		for i := 0; i < len(tokens) && err == nil; i++ {
			tokens[i], err = idem.Issue(ctx, "pay", "42")
		}
		return strings.Join(tokens, "\n"), err
	case "overlapping":
		return "", overlap(ctx, idem)
	case "hostile":
		var lines []string
		for _, shape := range strings.Split(job["shapes"], ",") {
			lines = append(lines, runTwice(ctx, idem, shape))
		}
		return strings.Join(lines, "\n"), nil
	case "cancel":
		if err := idem.Cancel(ctx, op); err != nil {
			return "", err
		}
		fallthrough
	case "status":
		status, err := idem.Status(ctx, op)
		return fmt.Sprint(status.State, " ", status.Fence), err
	case "deferred":
		_, err := idemtoken.Once(ctx, idem, op, func(idemtoken.Grant) (chan receipt, error) { return make(chan receipt), nil }, nil)
		return "ran nothing", err
	}
	if job["type"] == "any" {
		return describe(idemtoken.Once(ctx, idem, op, workOfAnyType, find()))
	}
	return describe(idemtoken.Once(ctx, idem, op, func(grant idemtoken.Grant) (receipt, error) { return work(grant, interrupt) }, nil))
}

func workOfAnyType(grant idemtoken.Grant) (any, error) {
	result, err := work(grant, nil)
	switch job["work"] {
	case "nothing":
		return nil, nil
	case "lookalike":
		return map[string]any{"order": 1001, "headers": "", "status": 500}, nil
	case "error":
		return os.ErrClosed, nil
	case "response":
		return http.Get(job["url"])
	}
	return result.Order, err
}

func find() func() (any, bool, error) {
	if job["find"] == "" {
		return nil
	}
	if job["find"] == "raises" {
		return func() (any, bool, error) { return nil, false, crashed }
	}
	found, isFound := map[string]any{
		"order":        1001,
		"row":          map[string]any{"id": 1, "order": 1001},
		"bare row":     map[string]any{"order": 1001},
		"wrapped":      map[string]any{"order": 1001},
		"nil but true": nil,
	}[job["find"]]
	return func() (any, bool, error) { return found, isFound, nil }
}

func named(suffix string) idemtoken.Operation {
	return idemtoken.Operation{Scope: "pay", Subject: "42", Key: job["name"] + suffix}
}

type panics struct{ Order int }

func (panics) MarshalJSON() ([]byte, error) { panic("the session is closed") }

func hostile(shape string) any {
	loop := []any{nil}
	loop[0] = loop
	parts := strings.Split(shape, ".")
	value := map[string]any{
		"raises": panics{}, "loops": loop, "hides": payment{"EUR", 1}, "huge": strings.Repeat("x", 3_000_000),
	}[parts[0]]
	for _, wrapper := range parts[1:] {
		value = map[string]any{"list": []any{value}, "map": map[string]any{"part": value}}[wrapper]
	}
	return value
}

func runTwice(ctx context.Context, idem idemtoken.Client, shape string) string {
	runs := 0
	for i := 0; i < 2; i++ {
		_, _ = idemtoken.Once(ctx, idem, named(shape), func(idemtoken.Grant) (any, error) { runs++; return hostile(shape), nil }, nil)
	}
	status, _ := idem.Status(ctx, named(shape))
	return fmt.Sprint(runs, " ", status.State)
}

func describe[T any](outcome idemtoken.Outcome[T], err error) (string, error) {
	value := fmt.Sprint(outcome.Result)
	switch result := any(outcome.Result).(type) {
	case nil:
		value = "nothing"
	case map[string]any:
		value = fmt.Sprint(result["order"])
	case receipt:
		value = fmt.Sprint(result.Order)
		if reflect.DeepEqual(result, rich) {
			value = "exactly"
		} else if result.Order == 0 {
			value = "other"
		}
	}
	if errors.Is(err, idemtoken.ErrGrantLost) {
		return "lost " + value, nil
	}
	text := map[bool]string{false: "ran ", true: "replayed "}[outcome.Replayed] + value
	// After work that ran, only the error counts, since a program may look at nothing else.
	if errors.Is(err, idemtoken.ErrNotRecorded) || err == nil && outcome.Replayed && !outcome.Recorded {
		text, err = text+" unrecorded", nil
	}
	if !outcome.ResultKept {
		text += " unkept"
	}
	return text, err
}

func main() {
	defer idemtoken.Flush()
	for _, word := range os.Args[1:] {
		name, value, _ := strings.Cut(word, "=")
		job[name] = value
	}
	show(drive())
}

func show(text string, err error) {
	var refused *idemtoken.Refused
	switch {
	case errors.Is(err, idemtoken.ErrNoEffect):
		text = "no effect"
	case errors.Is(err, context.Canceled):
		text = "cancelled"
	case errors.Is(err, idemtoken.ErrUnavailable) && errors.Is(err, context.DeadlineExceeded) && job["context"] != "":
		text = "unavailable by the deadline"
	case errors.Is(err, idemtoken.ErrUnavailable):
		text = "unavailable"
	case errors.As(err, &refused) && refused.GrantedAt.IsZero():
		text = "refused " + refused.Code
	case refused != nil:
		text = "refused " + refused.Code + " with its time"
	case errors.Is(err, idemtoken.ErrResultNotKept):
		text = "result not kept"
	case err == crashed:
		text = "crashed"
	case err != nil:
		text = "rejected"
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	fmt.Println(text)
}
