package settings_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stintjobs/stint/runner/settings"
)

func TestFunctionTargets(t *testing.T) {
	for _, target := range []string{"app-cron", "app_cron:live", "123456789012:function:cron:7", "arn:aws:lambda:eu-west-1:123456789012:function:cron:$LATEST"} {
		s := settings.Settings{WakeTarget: target}
		if name, ok := s.WakeFunction(); !ok || name != target || s.Queue().Waker != nil {
			t.Errorf("%s is not taken for a function", target)
		}
	}
}

func TestAURLIsCalledWithoutWaitingForTheRun(t *testing.T) {
	for suffix, want := range map[string]string{
		"": "/v1/run?woken=true", "/": "/v1/run?woken=true", "/v1/run?woken=true": "/v1/run?woken=true",
		"/jobs/v1/run/": "/jobs/v1/run?woken=true", "/jobs?key=1": "/jobs/v1/run?key=1&woken=true",
	} {
		requests, finish := make(chan *http.Request, 1), make(chan struct{})
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			requests <- r
			<-finish
		}))
		ctx, cancel := context.WithCancel(t.Context())
		if err := (settings.Settings{WakeTarget: server.URL + suffix, Token: "secret"}).Queue().Waker.Wake(ctx); err != nil {
			t.Fatal(err)
		}
		cancel()
		r := <-requests
		if r.Method != http.MethodPost || r.RequestURI != want || r.Header.Get("Authorization") != "Bearer secret" {
			t.Errorf("%q: got %s %s with %v", suffix, r.Method, r.RequestURI, r.Header)
		}
		if r.Context().Err() != nil {
			t.Error("the waker hung up on the run")
		}
		close(finish)
		server.Close()
	}
}

func TestAFailedCallShowsNoSecret(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	server.Close()
	err := settings.Settings{WakeTarget: server.URL + "?key=hunter2", Token: "hunter2"}.Queue().Waker.Wake(t.Context())
	if err == nil || !strings.Contains(err.Error(), "STINT_WAKE_TARGET") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
