package idemtoken

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// reply has the fields of every success.
type reply struct {
	Grant
	State, Attempt, Token string
	Result                json.RawMessage
}

func hasState(r reply) bool { return r.State != "" }

func (c Client) call(ctx context.Context, path string, body fields, isExpected func(reply) bool) (reply, error) {
	c = c.withDefaults()
	waitMs, _ := body["wait_ms"].(int)
	wait := time.Duration(waitMs) * time.Millisecond
	deadline := time.Now().Add(c.Deadline + wait)
	for number := 1; ; number++ {
		if wait > 0 && number > 1 {
			// A later try must end with an answer, and not with the deadline.
			body["wait_ms"] = shorter(wait, time.Until(deadline)/2).Milliseconds()
		}
		answer, err := c.post(ctx, path, body, shorter(c.Timeout+wait, time.Until(deadline)), isExpected)
		pause := 200 * time.Millisecond * (1<<number - 1)
		if !errors.Is(err, ErrUnavailable) || number >= c.Tries || time.Until(deadline) <= pause {
			return answer, err
		}
		if err = sleep(ctx, pause); err != nil {
			return answer, unavailable{path, err}
		}
	}
}

// post makes one try. A success must be the expected one, since a proxy can answer 200 too.
func (c Client) post(ctx context.Context, path string, body fields, timeout time.Duration, isExpected func(reply) bool) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := c.request(ctx, path, body)
	if err != nil {
		return reply{}, err
	}
	status, text, err := c.send(request)
	if err != nil {
		return reply{}, unavailable{path, err}
	}
	var answer reply
	if (status == 200 || status == 201) && json.Unmarshal(text, &answer) == nil && isExpected(answer) {
		return answer, nil
	}
	if status == 413 {
		return reply{}, &Refused{Code: "too_large", Detail: "The body is over the limit."}
	}
	var problem Refused
	if json.Unmarshal(text, &problem) != nil || problem.Code == "" {
		return reply{}, unavailable{path, fmt.Errorf("%d with a reply that is not from idemtoken", status)}
	}
	if status >= 400 && status < 500 && status != 408 && status != 429 {
		return reply{}, &problem
	}
	return reply{}, unavailable{path, fmt.Errorf("%d %s", status, problem.Code)}
}

var httpURL, printable = regexp.MustCompile(`^(?i)https?://`), regexp.MustCompile(`^[ -~]*$`)

func (c Client) request(ctx context.Context, path string, body fields) (*http.Request, error) {
	url, key := strings.TrimRight(strings.TrimSpace(c.URL), "/"), strings.TrimSpace(c.APIKey)
	if !httpURL.MatchString(url) {
		return nil, errors.New("the URL of idemtoken must start with http:// or https://")
	}
	if !printable.MatchString(key) {
		return nil, errors.New("the API key must be one line of printable ASCII")
	}
	payload, err := wholeJSON(body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	return request, nil
}

func (c Client) send(request *http.Request) (status int, text []byte, err error) {
	client := c.HTTP
	if client == nil {
		client = http.DefaultClient
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	return response.StatusCode, text, err
}

func sleep(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func shorter(a, b time.Duration) time.Duration {
	if a < b {
		return a
	}
	return b
}
