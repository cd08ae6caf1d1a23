// Package templatetest holds the tests that read template.yaml with a YAML parser: what SAM builds,
// the sample events and the alarms.
package templatetest
