// Package tracingtest tests package tracing against OpenTelemetry's SDK.
package tracingtest
