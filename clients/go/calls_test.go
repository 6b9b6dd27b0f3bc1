// These tests need two instances of the service on one store. tests/integrations/test_go_client.py starts them.
package idemtoken_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"idemtoken"
)

var (
	background = context.Background()
	operations atomic.Int64
)

func instances(t *testing.T) []string {
	urls := strings.Fields(os.Getenv("INSTANCES"))
	if len(urls) != 2 {
		t.Fatal("INSTANCES must have the URLs of two instances")
	}
	return urls
}

func service(t *testing.T) idemtoken.Client { return idemtoken.Client{URL: instances(t)[0]} }

func newOperation(t *testing.T) idemtoken.Operation {
	return idemtoken.Operation{Scope: "pay", Subject: "42", Key: fmt.Sprint(t.Name(), os.Getpid(), "-", operations.Add(1))}
}

func returning[T any](result T) func(idemtoken.Grant) (T, error) {
	return func(idemtoken.Grant) (T, error) { return result, nil }
}

func stateOf(t *testing.T, op idemtoken.Operation) string {
	status, err := service(t).Status(background, op)
	if err != nil {
		t.Fatal(err)
	}
	return status.State
}

func atOnce(callers int, call func()) {
	var calls sync.WaitGroup
	calls.Add(callers)
	for i := 0; i < callers; i++ {
		go func() {
			defer calls.Done()
			call()
		}()
	}
	calls.Wait()
}

type roundTrip func(*http.Request) (*http.Response, error)

func (send roundTrip) RoundTrip(request *http.Request) (*http.Response, error) { return send(request) }

func TestCallsThatAreCancelledDuringTheirClaimsLeaveNoGrant(t *testing.T) {
	const callers, callsEach = 10, 15
	urls, idem := instances(t), service(t)
	var turn atomic.Int64
	// As a load balancer, it takes the instances in turn.
	idem.HTTP = &http.Client{Transport: roundTrip(func(request *http.Request) (*http.Response, error) {
		request = request.Clone(request.Context())
		request.URL, _ = url.Parse(urls[turn.Add(1)%2] + request.URL.Path)
		return http.DefaultTransport.RoundTrip(request)
	})}
	cancelled := make(chan idemtoken.Operation, callers*callsEach)
	atOnce(callers, func() {
		for i, count := 0, 0; count < callsEach; i++ {
			op, delay := newOperation(t), time.Duration(i%10)*100*time.Microsecond
			ctx, cancel := context.WithCancel(background)
			trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { time.AfterFunc(delay, cancel) }}
			_, err := idemtoken.Once(httptrace.WithClientTrace(ctx, trace), idem, op, returning(1001), nil)
			cancel()
			if errors.Is(err, context.Canceled) {
				cancelled <- op
				count++
			} else if err != nil {
				t.Error(err)
				return
			}
		}
	})
	close(cancelled)
	idemtoken.Flush()
	left := 0
	for op := range cancelled {
		if stateOf(t, op) == "granted" {
			left++
		}
	}
	if left > 0 {
		t.Errorf("%d of %d left a grant", left, cap(cancelled))
	}
}

func TestConcurrentCallsReuseTheirConnections(t *testing.T) {
	const callers, rounds = 16, 20
	var opened atomic.Int64
	ctx := httptrace.WithClientTrace(background, &httptrace.ClientTrace{ConnectStart: func(_, _ string) { opened.Add(1) }})
	idem := service(t)
	for round := 0; round < rounds; round++ {
		atOnce(callers, func() {
			if _, err := idemtoken.Once(ctx, idem, newOperation(t), returning(1001), nil); err != nil {
				t.Error(err)
			}
		})
	}
	t.Logf("%d claims opened %d connections", callers*rounds, opened.Load())
	// A call that has begun to dial may take another's connection, so there can be a few spare ones.
	if opened.Load() > 2*callers {
		t.Error("that is too many")
	}
}

func TestAClaimThatWasNeverSentIsNotWithdrawn(t *testing.T) {
	cancelled, cancel := context.WithCancel(background)
	cancel()
	type callerKey struct{}
	for _, ctx := range []context.Context{cancelled, background} {
		idem := service(t)
		idem.Deadline = 300 * time.Millisecond
		idem.HTTP = &http.Client{Transport: roundTrip(func(request *http.Request) (*http.Response, error) {
			if request.Context().Value(callerKey{}) == nil {
				t.Error("a call was made in the background:", request.URL.Path)
			}
			return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
		})}
		_, err := idemtoken.Once(context.WithValue(ctx, callerKey{}, true), idem, newOperation(t), returning(1001), nil)
		idemtoken.Flush()
		if !errors.Is(err, idemtoken.ErrUnavailable) {
			t.Error(err)
		}
	}
}

func TestAClaimThatNeverGetsAnAnswerIsReleased(t *testing.T) {
	idem, op := service(t), newOperation(t)
	idem.Deadline = time.Second
	idem.HTTP = &http.Client{Transport: roundTrip(func(request *http.Request) (*http.Response, error) {
		response, err := http.DefaultTransport.RoundTrip(request)
		if err == nil && request.URL.Path == "/keys/claim" {
			response.Body.Close()
			return nil, io.ErrUnexpectedEOF
		}
		return response, err
	})}
	_, err := idemtoken.Once(background, idem, op, returning(1001), nil)
	idemtoken.Flush()
	if state := stateOf(t, op); !errors.Is(err, idemtoken.ErrUnavailable) || state != "released" {
		t.Error(state, err)
	}
}

func TestTheErrorHasTheServicesWordsEvenIfAnotherFailureCameFirst(t *testing.T) {
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	var tries atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		reply.WriteHeader(503)
		switch tries.Add(1) {
		case 2:
			fmt.Fprint(reply, `{"code":"keys_paused"}`)
		case 4:
			cancel()
		}
	}))
	defer proxy.Close()
	_, err := idemtoken.Client{URL: proxy.URL}.Status(ctx, newOperation(t))
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "keys_paused") {
		t.Error(err)
	}
}

func TestTheOwnHTTPClientFollowsNoRedirectAndItsTimeoutCutsNothingShort(t *testing.T) {
	idem := service(t)
	idem.HTTP = &http.Client{Timeout: time.Nanosecond}
	if _, err := idem.Issue(background, "pay", "42"); err != nil {
		t.Error(err)
	}
	proxy := httptest.NewServer(http.RedirectHandler(idem.URL+"/tokens", http.StatusTemporaryRedirect))
	defer proxy.Close()
	idem.URL, idem.Deadline = proxy.URL, 2*time.Second
	if _, err := idem.Issue(background, "pay", "42"); err == nil || !strings.Contains(err.Error(), "a redirect") {
		t.Error(err)
	}
}
