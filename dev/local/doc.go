// Package local runs private Redis and Postgres servers for the demo, the tools and the tests.
//
// Each server listens on a free loopback port and keeps its files in a temporary folder. Stop
// removes both, and so does the end of the calling process, whether by Ctrl-C, a panic or SIGKILL.
// A program that is missing is installed with apt or Homebrew, after a line on standard error.
//
// Three variables change what the tests run on:
//
//	STINT_TEST_REDIS_URL     an existing Redis, where tests touch only their own queues
//	STINT_TEST_DATABASE_URL  an existing Postgres, where tests touch only their own schemas
//	STINT_TEST_REDIS_SERVER  the program to start in place of redis-server
//
// The package serves stint's own programs and is no stable API.
package local
