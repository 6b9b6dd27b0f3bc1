package idemtoken

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// reply has the fields of every success.
type reply struct {
	Grant
	State, Attempt, Token string
	Result                json.RawMessage
}

func hasState(r reply) bool { return r.State != "" }

// post makes one try. A success must be the expected one, since a proxy can answer 200 too.
func (c Client) post(ctx context.Context, path string, body fields, timeout time.Duration, isExpected func(reply) bool) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := c.request(ctx, path, body)
	if err != nil {
		return reply{}, err
	}
	if err := ctx.Err(); err != nil {
		return reply{}, unavailable{path: path, cause: err, isUnsent: true}
	}
	status, text, err := c.send(request)
	if err != nil {
		var network *net.OpError
		return reply{}, unavailable{path: path, cause: err, isUnsent: errors.As(err, &network) && network.Op == "dial"}
	}
	var answer reply
	if (status == 200 || status == 201) && json.Unmarshal(text, &answer) == nil && isExpected(answer) {
		return answer, nil
	}
	if status == 413 {
		return reply{}, &Refused{Status: status, Code: "too_large", Detail: "The body is over the limit."}
	}
	if status >= 300 && status < 400 {
		return reply{}, unavailable{path: path, cause: fmt.Errorf("%d, a redirect; give the client the URL that it leads to", status)}
	}
	problem := Refused{Status: status}
	if json.Unmarshal(text, &problem) != nil || problem.Code == "" {
		return reply{}, unavailable{path: path, cause: fmt.Errorf("%d with a reply that is not from idemtoken", status)}
	}
	if status >= 400 && status < 500 && status != 408 && status != 429 {
		return reply{}, &problem
	}
	said := problem.Code
	if problem.Detail != "" {
		said += ": " + problem.Detail
	}
	return reply{}, unavailable{path: path, cause: fmt.Errorf("%d %s", status, said), isFromService: true}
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
	payload, err := body.encode()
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

var (
	sharedHTTP     http.Client
	makeSharedHTTP sync.Once
)

// httpClient copies Go's defaults at the first call, so that it has what the program has set up by then.
func (c Client) httpClient() http.Client {
	if c.HTTP != nil {
		return *c.HTTP
	}
	makeSharedHTTP.Do(func() {
		sharedHTTP = *http.DefaultClient
		if transport, isPlain := http.DefaultTransport.(*http.Transport); isPlain && sharedHTTP.Transport == nil {
			transport = transport.Clone()
			// Go keeps only two idle connections to a host, so concurrent calls would keep opening new ones.
			transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 1024, 1024
			// The service hangs up after 75 seconds.
			transport.IdleConnTimeout = time.Minute
			sharedHTTP.Transport = transport
		}
	})
	return sharedHTTP
}

func (c Client) send(request *http.Request) (status int, text []byte, err error) {
	client := c.httpClient()
	// The request's context has the timeout, which allows for the wait that the service was asked for.
	client.Timeout = 0
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	return response.StatusCode, text, err
}
