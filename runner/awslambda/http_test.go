package awslambda_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/stintjobs/stint/dev/diff"
	"github.com/stintjobs/stint/runner/awslambda"
	"github.com/stintjobs/stint/runner/httpapi"
)

const (
	functionURL = "id.lambda-url.eu-west-1.on.aws"
	httpAPI     = "id.execute-api.eu-west-1.amazonaws.com"
)

func httpEvent(method, fields string) []byte { return eventFrom(functionURL, method, fields) }

func eventFrom(domain, method, fields string) []byte {
	return fmt.Appendf(nil, `{"version": "2.0", "requestContext": {"domainName": %q, "http": {"method": %q, "sourceIp": "::1"}}%s}`, domain, method, fields)
}

func call(t *testing.T, event []byte, h http.HandlerFunc) (response events.APIGatewayV2HTTPResponse) {
	t.Helper()
	if err := json.Unmarshal(must(awslambda.HTTP(h).Invoke(asLambda(t, "a"), event)), &response); err != nil {
		t.Fatal(err)
	}
	return response
}

func TestARequestAndItsResponseCrossIntact(t *testing.T) {
	t.Parallel()
	routes := http.NewServeMux()
	routes.HandleFunc("POST /jobs/{id}", func(w http.ResponseWriter, r *http.Request) {
		got := []string{r.PathValue("id"), r.URL.Query().Get("q"), must(r.Cookie("b")).Value, r.Host, r.RemoteAddr, r.Header.Get("Idempotency-Key")}
		if d := diff.Of([]string{"a/b c", "x&y", "2", functionURL, "[::1]:0", "k"}, got); d != "" {
			t.Error(d)
		}
		w.Header()["Set-Cookie"], w.Header()["Vary"] = []string{"c=3", "d=4"}, []string{"Cookie", "Origin"}
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusAccepted)
		must(io.Copy(w, r.Body))
	})
	got := call(t, httpEvent("POST", `, "rawPath": "/jobs/a%2Fb%20c", "rawQueryString": "q=x%26y", "cookies": ["a=1", "b=2"],
		"headers": {"idempotency-key": "k"}, "body": "/wAB", "isBase64Encoded": true`), routes.ServeHTTP)
	want := events.APIGatewayV2HTTPResponse{
		StatusCode: 202, Body: "/wAB", IsBase64Encoded: true, Cookies: []string{"c=3", "d=4"},
		Headers: map[string]string{"Vary": "Cookie, Origin", "Content-Type": "application/octet-stream"},
	}
	if d := diff.Of(want, got); d != "" {
		t.Error(d)
	}
}

func TestAPathIsNeverUnescapedTwice(t *testing.T) {
	t.Parallel()
	routes := http.NewServeMux()
	routes.HandleFunc("DELETE /jobs/{id}", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.PathValue("id")) })
	for _, c := range []struct {
		domain, delivered string
		status            int
		id                string
	}{
		{functionURL, "a%2541", 200, "a%41"},
		{functionURL, "a%41", 200, "aA"},
		{httpAPI, "a%41", 400, ""},
		{"jobs.example", "a%2Fb", 400, ""},
		{httpAPI, "100%", 200, "100%"},
		{httpAPI, "é #+:@", 200, "é #+:@"},
	} {
		got := call(t, eventFrom(c.domain, "DELETE", `, "rawPath": "/jobs/`+c.delivered+`"`), routes.ServeHTTP)
		if got.StatusCode != c.status || c.status == 200 && got.Body != c.id {
			t.Errorf("%+v: got %d %s", c, got.StatusCode, got.Body)
		}
	}
}

func TestOddRequestsAndHandlers(t *testing.T) {
	t.Parallel()
	echo := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }
	for name, c := range map[string]struct {
		event   []byte
		handler http.HandlerFunc
		status  int
		body    string
	}{
		"no path":            {httpEvent("GET", ""), echo, 200, "/"},
		"an unescaped path":  {httpEvent("GET", `, "rawPath": "/100%"`), echo, 200, "/100%"},
		"a path like a host": {httpEvent("GET", `, "rawPath": "//a/b"`), echo, 200, "//a/b"},
		"HEAD":               {httpEvent("HEAD", ""), echo, 200, ""},
		"no answer":          {httpEvent("GET", ""), func(http.ResponseWriter, *http.Request) {}, 200, ""},
		"bad base64": {
			httpEvent("POST", `, "body": "*", "isBase64Encoded": true`), echo,
			400, `{"title":"Bad Request","status":400,"detail":"the body is not valid base64"}`,
		},
		"a panic": {
			httpEvent("GET", ""), func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "half"); panic("hunter2") },
			500, `{"title":"Internal Server Error","status":500,"detail":"see the function's log for request a"}`,
		},
		"too much": {
			httpEvent("GET", ""), func(w http.ResponseWriter, _ *http.Request) { must(w.Write(bytes.Repeat([]byte{0xff}, 5<<20))) },
			500, `{"title":"Internal Server Error","status":500,"detail":"the response is over Lambda's limit of 6 MB"}`,
		},
	} {
		if got := call(t, c.event, c.handler); got.StatusCode != c.status || strings.TrimSpace(got.Body) != c.body {
			t.Errorf("%s: got %d %.200s", name, got.StatusCode, got.Body)
		}
	}
	if _, err := awslambda.HTTP(http.NotFoundHandler()).Invoke(t.Context(), []byte(`{"httpMethod": "GET"}`)); err == nil {
		t.Error("payload format 1.0 was accepted")
	}
}

func TestARequestEndsBeforeTheGatewayOrTheFunctionDoes(t *testing.T) {
	t.Parallel()
	for function, most := range map[time.Duration]time.Duration{time.Hour: 29 * time.Second, 3 * time.Second: 3 * time.Second} {
		ctx, cancel := context.WithTimeout(t.Context(), function)
		must(awslambda.HTTP(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if deadline, ok := r.Context().Deadline(); !ok || time.Until(deadline) > most {
				t.Errorf("in a function of %s, the request has until %s", function, deadline)
			}
		})).Invoke(ctx, httpEvent("GET", "")))
		cancel()
	}
}

func TestAHandlerAbandonedBehindTheAPIResetsTheSandbox(t *testing.T) {
	t.Parallel()
	api := must(httpapi.New(httpapi.Config{Runner: stuckRunner(t), Token: "a-token-for-tests"}))
	_, err := awslambda.HTTP(api).Invoke(asLambda(t, "a"), httpEvent("POST", `, "rawPath": "/v1/run", "headers": {"authorization": "Bearer a-token-for-tests"}`))
	wantReset(t, err)
}
