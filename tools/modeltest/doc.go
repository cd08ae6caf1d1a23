// Package modeltest runs random operations on a queue, and compares the outcome with a model of it.
package modeltest
