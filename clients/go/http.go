package idemtoken

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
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
	var firstFailure error
	for number := 1; ; number++ {
		if wait > 0 && number > 1 {
			// A later try must end with an answer, and not with the deadline.
			body["wait_ms"] = shorter(wait, time.Until(deadline)/2).Milliseconds()
		}
		answer, err := c.post(ctx, path, body, shorter(c.Timeout+wait, time.Until(deadline)), isExpected)
		if !errors.Is(err, ErrUnavailable) {
			return answer, err
		}
		if firstFailure == nil {
			firstFailure = err
		}
		pause := 200 * time.Millisecond * (1<<number - 1)
		if number >= c.Tries || time.Until(deadline) <= pause {
			return answer, withFirstFailure(err, firstFailure)
		}
		if err = sleep(ctx, pause); err != nil {
			return answer, withFirstFailure(unavailable{path, err}, firstFailure)
		}
	}
}

// withFirstFailure keeps what the service said, since a deadline or the context can cut the last try short.
func withFirstFailure(last, first error) error {
	if last.Error() == first.Error() {
		return last
	}
	return fmt.Errorf("%w (first try: %v)", last, first)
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
		return reply{}, &Refused{Status: status, Code: "too_large", Detail: "The body is over the limit."}
	}
	if status >= 300 && status < 400 {
		return reply{}, unavailable{path, fmt.Errorf("%d, a redirect; give the client the URL that it leads to", status)}
	}
	problem := Refused{Status: status}
	if json.Unmarshal(text, &problem) != nil || problem.Code == "" {
		return reply{}, unavailable{path, fmt.Errorf("%d with a reply that is not from idemtoken", status)}
	}
	if status >= 400 && status < 500 && status != 408 && status != 429 {
		return reply{}, &problem
	}
	said := problem.Code
	if problem.Detail != "" {
		said += ": " + problem.Detail
	}
	return reply{}, unavailable{path, fmt.Errorf("%d %s", status, said)}
}

var (
	httpURL   = regexp.MustCompile(`^(?i)https?://`)
	hostName  = regexp.MustCompile(`^[\pL\w.:%-]+$`)
	printable = regexp.MustCompile(`^[ -~]*$`)
)

// baseURL never quotes the URL in its error, since it may hold a password.
func (c Client) baseURL() (string, error) {
	base := strings.TrimRight(strings.TrimSpace(c.URL), "/")
	fault := ""
	switch parts, err := url.Parse(base); {
	case !httpURL.MatchString(base):
		fault = "must start with http:// or https://"
	case strings.Contains(base, "@"):
		fault = "cannot have a user or a password; pass the API key by itself"
	case strings.ContainsAny(base, "?# \t\r\n"):
		fault = "cannot have a query, a fragment or a space"
	case err != nil || !hostName.MatchString(parts.Hostname()) || !isPort(parts.Port()):
		fault = "has a bad host or port"
	default:
		return base, nil
	}
	return "", errors.New("the URL of idemtoken " + fault)
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return text == "" || err == nil && port > 0
}

func (c Client) request(ctx context.Context, path string, body fields) (*http.Request, error) {
	base, err := c.baseURL()
	if err != nil {
		return nil, err
	}
	key := strings.TrimSpace(c.APIKey)
	if !printable.MatchString(key) {
		return nil, errors.New("the API key must be one line of printable ASCII")
	}
	payload, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, base+path, bytes.NewReader(payload))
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
	client := *http.DefaultClient
	if c.HTTP != nil {
		client = *c.HTTP
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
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
