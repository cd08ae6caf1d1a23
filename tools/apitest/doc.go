// Package apitest tests the HTTP API, and holds every exchange against openapi.yaml.
package apitest
