// Package systemtest holds the tests that take stint as a whole through production's conditions:
// other kinds of host, outages, long-lived processes, bad input, and data that an earlier release stored.
//
// Those that take long or need more than Redis and Postgres carry the build tag "all".
package systemtest
