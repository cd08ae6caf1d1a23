package awslambda

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

const (
	// Three tries fit in the 10 s that Lambda gives a function to start.
	secretTries   = 3
	secretTimeout = 2500 * time.Millisecond
	secretBackoff = 200 * time.Millisecond
)

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// LoadSecrets reads a Secrets Manager secret or an SSM parameter, by its ARN, into the environment.
// Its value is a JSON object of variables, such as {"STINT_TOKEN": "..."}. A variable that already
// has a value keeps it. Call it once, before reading any settings. Errors show no part of the secret.
func LoadSecrets(ctx context.Context, resource string) error {
	source, err := sourceOf(resource)
	if err != nil {
		return err
	}
	text, again, err := source.read(ctx)
	for try := 1; again && try < secretTries && ctx.Err() == nil; try++ {
		time.Sleep(secretBackoff)
		text, again, err = source.read(ctx)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", resource, err)
	}
	var variables map[string]string
	if json.Unmarshal([]byte(text), &variables) != nil || variables == nil {
		return fmt.Errorf(`%s must hold a JSON object of strings, such as {"STINT_TOKEN": "..."}`, resource)
	}
	for name, value := range variables {
		if !variableName.MatchString(name) {
			return fmt.Errorf("%s has a key that is not a variable's name", resource)
		}
		if strings.TrimSpace(os.Getenv(name)) == "" {
			if err := os.Setenv(name, value); err != nil {
				return fmt.Errorf("set %s: %w", name, err)
			}
		}
	}
	return nil
}

// secretSource is one signed call. Both services take it in the same form, and their SDK packages
// would build the schemas of every operation at each cold start.
type secretSource struct {
	arn.ARN
	endpoint, target string
	request          []byte
}

func sourceOf(resource string) (s secretSource, err error) {
	s.ARN, _ = arn.Parse(resource)
	quoted, _ := json.Marshal(resource)
	switch s.Service {
	case "secretsmanager":
		s.endpoint, s.target = endpointOverride("SECRETS_MANAGER"), "secretsmanager.GetSecretValue"
		s.request = fmt.Appendf(nil, `{"SecretId":%s}`, quoted)
	case "ssm":
		s.endpoint, s.target = endpointOverride("SSM"), "AmazonSSM.GetParameter"
		s.request = fmt.Appendf(nil, `{"Name":%s,"WithDecryption":true}`, quoted)
	}
	if s.target == "" || s.Region == "" {
		// What was given may be the secret itself.
		return s, errors.New("not the ARN of a Secrets Manager secret or an SSM parameter")
	}
	domain := cmp.Or(map[string]string{"aws-cn": "amazonaws.com.cn", "aws-eusc": "amazonaws.eu"}[s.Partition], "amazonaws.com")
	s.endpoint = cmp.Or(s.endpoint, fmt.Sprintf("https://%s.%s.%s/", s.Service, s.Region, domain))
	return s, nil
}

// read returns the secret's text, or an error and whether another try may help.
func (s secretSource) read(ctx context.Context) (text string, again bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	request, err := s.signedRequest(ctx)
	if err != nil {
		return "", false, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", true, fmt.Errorf("%w (in a VPC, the function needs a NAT gateway or an endpoint for %s)", err, s.Service)
	}
	defer response.Body.Close()

	var reply struct {
		SecretString string
		Parameter    struct{ Value string }
		Type         string `json:"__type"`
		Message      string
	}
	err = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&reply)
	switch {
	case response.StatusCode != http.StatusOK:
		again = response.StatusCode >= http.StatusInternalServerError || strings.Contains(reply.Type, "Throttl")
		return "", again, fmt.Errorf("%s: %s %s", response.Status, reply.Type, reply.Message)
	case err != nil:
		return "", true, errors.New("the answer was cut short, or is not JSON")
	}
	return cmp.Or(reply.SecretString, reply.Parameter.Value), false, nil
}

func (s secretSource) signedRequest(ctx context.Context) (*http.Request, error) {
	keys, err := credentials(ctx)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.endpoint, bytes.NewReader(s.request))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-amz-json-1.1")
	request.Header.Set("X-Amz-Target", s.target)
	sum := sha256.Sum256(s.request)
	return request, v4.NewSigner().SignHTTP(ctx, keys, request, hex.EncodeToString(sum[:]), s.Service, s.Region, time.Now())
}
