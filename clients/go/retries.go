package idemtoken

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const firstPause, longestPause = 100 * time.Millisecond, time.Second

// call repeats a request until it is answered, or until the deadline.
func (c Client) call(ctx context.Context, path string, body fields, isExpected func(reply) bool) (reply, error) {
	c = c.withDefaults()
	waitMs, _ := body["wait_ms"].(int)
	wait := time.Duration(waitMs) * time.Millisecond
	deadline := time.Now().Add(c.Deadline + wait)
	var earlier unavailable
	isUnsent := true
	for pause := firstPause; ; pause = nextPause(pause) {
		answer, err := c.post(ctx, path, body, shorter(c.Timeout+wait, time.Until(deadline)), isExpected)
		var failure unavailable
		if !errors.As(err, &failure) {
			return answer, err
		}
		// The last try may be cut short, so the error also has the service's first words, or else the first failure.
		if earlier.cause == nil || failure.isFromService && !earlier.isFromService {
			earlier = failure
		}
		isUnsent = isUnsent && failure.isUnsent
		ended := sleep(ctx, shorter(pause, time.Until(deadline)))
		if ended != nil && !errors.Is(failure, ended) {
			failure.cause = ended
		}
		if ended != nil || time.Until(deadline) <= 0 {
			if failure.Error() != earlier.Error() {
				failure.cause = fmt.Errorf("%w (earlier: %v)", failure.cause, earlier.cause)
			}
			failure.isUnsent = isUnsent
			return answer, failure
		}
		if wait > 0 {
			// A later try must end with an answer, and not with the deadline.
			body["wait_ms"] = shorter(wait, time.Until(deadline)/2).Milliseconds()
		}
	}
}

func nextPause(pause time.Duration) time.Duration { return shorter(2*pause, longestPause) }

func sleep(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func shorter(a, b time.Duration) time.Duration {
	if a < b {
		return a
	}
	return b
}
