package awslambda_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stintjobs/stint/runner/awslambda"
)

const (
	secretARN    = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:app-AbCdEf"
	parameterARN = "arn:aws:ssm:eu-west-1:123456789012:parameter/app"
)

func serveSecrets(t *testing.T, h http.HandlerFunc) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	fakeAWS(t, server.URL)
}

func TestSecretsFillWhatTheEnvironmentLeavesEmpty(t *testing.T) {
	for _, c := range []struct{ arn, scope, target, request, reply string }{
		{secretARN, "/eu-west-1/secretsmanager/", "secretsmanager.GetSecretValue", `{"SecretId":%q}`, `{"SecretString":%q}`},
		{parameterARN, "/eu-west-1/ssm/", "AmazonSSM.GetParameter", `{"Name":%q,"WithDecryption":true}`, `{"Parameter":{"Value":%q}}`},
	} {
		var calls atomic.Int32
		serveSecrets(t, func(w http.ResponseWriter, r *http.Request) {
			body := string(must(io.ReadAll(r.Body)))
			if body != fmt.Sprintf(c.request, c.arn) || r.Header.Get("X-Amz-Target") != c.target ||
				!strings.Contains(r.Header.Get("Authorization"), c.scope) || r.Header.Get("X-Amz-Security-Token") != "session" {
				t.Errorf("got %s with %v", body, r.Header)
			}
			if calls.Add(1) == 1 {
				http.Error(w, `{"__type": "ThrottlingException"}`, http.StatusBadRequest)
				return
			}
			fmt.Fprintf(w, c.reply, `{"APP_EMPTY": "secret", "APP_SET": "secret"}`)
		})
		t.Setenv("APP_EMPTY", "")
		t.Setenv("APP_SET", "own")
		if err := awslambda.LoadSecrets(t.Context(), c.arn); err != nil || os.Getenv("APP_EMPTY") != "secret" || os.Getenv("APP_SET") != "own" {
			t.Errorf("%s: got %v, %q and %q", c.arn, err, os.Getenv("APP_EMPTY"), os.Getenv("APP_SET"))
		}
	}
}

func TestABadSecretIsExplainedAndNotShown(t *testing.T) {
	for _, c := range []struct {
		arn         string
		status      int
		reply, want string
	}{
		{"redis://:hunter2@host", 200, ``, "not the ARN"},
		{secretARN, 200, `{"SecretString": "hunter2"}`, "must hold a JSON object"},
		{secretARN, 200, `{"SecretBinary": "hunter2="}`, "must hold a JSON object"},
		{secretARN, 200, `{"SecretString": "{\"A=hunter2\": \"\"}"}`, "not a variable's name"},
		{secretARN, 200, `{"SecretString": "hunter2`, "cut short"},
		{secretARN, 400, `{"__type": "AccessDeniedException", "message": "no policy allows it"}`, "AccessDeniedException no policy allows it"},
	} {
		serveSecrets(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.reply)
		})
		if err := awslambda.LoadSecrets(t.Context(), c.arn); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %s", c.reply, err, c.want)
		}
	}
}
