package awslambda

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
)

// credentials reads what Lambda puts in the environment. The SDK's own chain would cost
// start-up time, and would ask the metadata service when it found nothing.
func credentials(context.Context) (aws.Credentials, error) {
	c := aws.Credentials{
		AccessKeyID:     os.Getenv("AWS_ACCESS_KEY_ID"),
		SecretAccessKey: os.Getenv("AWS_SECRET_ACCESS_KEY"),
		SessionToken:    os.Getenv("AWS_SESSION_TOKEN"),
	}
	if !c.HasKeys() {
		return c, errors.New("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not set")
	}
	return c, nil
}

// regionOf returns the region in an ARN, or for a plain name the function's own.
func regionOf(resource string) string {
	parsed, _ := arn.Parse(resource)
	return cmp.Or(parsed.Region, os.Getenv("AWS_REGION"))
}

// endpointOverride reads the variables by which every AWS SDK is pointed at a private or local endpoint.
func endpointOverride(service string) string {
	return strings.TrimSpace(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_"+service), os.Getenv("AWS_ENDPOINT_URL")))
}
