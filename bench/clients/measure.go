// Prints the CPU microseconds of one first run and of one duplicate.
//
//	measure URL bare|client small|large
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"syscall"
	"time"

	"idemtoken"
)

type Line struct {
	ID       int64   `json:"id"`
	SKU      string  `json:"sku"`
	Name     string  `json:"name"`
	Quantity int     `json:"quantity"`
	Price    float64 `json:"price"`
}

type Order struct {
	ID    int64  `json:"id"`
	Lines []Line `json:"lines"`
}

// A checkout returns the order, and whether it was replayed.
type checkout func(key string) (Order, bool)

var fingerprint = map[string]any{"cart": 7, "total": "19.90"}

func orderOf(lines int) Order {
	order := Order{ID: 1001}
	for i := 1; i <= lines; i++ {
		order.Lines = append(order.Lines, Line{int64(i), fmt.Sprintf("SKU-%06d", i), fmt.Sprintf("Blue mug, model %d", i), i%5 + 1, 19.9})
	}
	return order
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func randomID() string {
	id := make([]byte, 16)
	_, err := rand.Read(id)
	check(err)
	return hex.EncodeToString(id)
}

type reply struct {
	State, Code string
	Result      Order
}

func post(url string, body map[string]any) (answer reply) {
	payload, err := json.Marshal(body)
	check(err)
	response, err := http.Post(url, "application/json", bytes.NewReader(payload))
	check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(err)
	check(json.Unmarshal(text, &answer))
	return answer
}

func bare(url string, order Order) checkout {
	return func(key string) (Order, bool) {
		attempt := randomID()
		claim := post(url+"/keys/claim", map[string]any{"scope": "pay", "subject": "42", "key": key, "attempt": attempt, "fingerprint": fingerprint})
		if claim.Code == "already_completed" {
			return claim.Result, true
		}
		completion := post(url+"/keys/complete", map[string]any{"scope": "pay", "subject": "42", "key": key, "attempt": attempt, "result": order})
		if claim.State != "granted" || completion.State != "completed" {
			log.Fatalf("the service refused: %s %s", claim.Code, completion.Code)
		}
		return order, false
	}
}

func client(url string, order Order) checkout {
	idem := idemtoken.Client{URL: url}
	return func(key string) (Order, bool) {
		op := idemtoken.Operation{Scope: "pay", Subject: "42", Key: key, Fingerprint: fingerprint}
		outcome, err := idemtoken.Once(context.Background(), idem, op, func(idemtoken.Grant) (Order, error) { return order, nil }, nil)
		check(err)
		return outcome.Result, outcome.Replayed
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func measure(run checkout, calls, lines int) (first, duplicate float64) {
	keys := make([]string, calls)
	for i := range keys {
		keys[i] = randomID()
	}
	microseconds := func(areDuplicates bool) float64 {
		start := cpuTime()
		for _, key := range keys {
			if order, isReplayed := run(key); isReplayed != areDuplicates || len(order.Lines) != lines {
				log.Fatal("a call gave the wrong outcome")
			}
		}
		return float64((cpuTime() - start).Microseconds()) / float64(calls)
	}
	return microseconds(false), microseconds(true)
}

func main() {
	const usage = "usage: measure URL bare|client small|large"
	if len(os.Args) != 4 {
		log.Fatal(usage)
	}
	mode := map[string]func(string, Order) checkout{"bare": bare, "client": client}[os.Args[2]]
	size := map[string]struct{ lines, calls int }{"small": {1, 1500}, "large": {5700, 60}}[os.Args[3]]
	if mode == nil || size.calls == 0 {
		log.Fatal(usage)
	}
	run := mode(os.Args[1], orderOf(size.lines))
	// The warm-up.
	measure(run, size.calls/10, size.lines)
	first, duplicate := measure(run, size.calls, size.lines)
	fmt.Printf("%.1f %.1f\n", first, duplicate)
}
