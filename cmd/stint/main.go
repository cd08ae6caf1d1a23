// Command stint is the operator's tool.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/stintjobs/stint/idempotency"
)

func main() {
	if len(os.Args) != 2 || os.Args[1] != "migrate" {
		fmt.Fprintln(os.Stderr, "usage: stint migrate")
		os.Exit(2)
	}
	ledger, err := idempotency.Open(context.Background(), os.Getenv("STINT_DATABASE_URL"))
	if err == nil {
		err = ledger.Migrate(context.Background())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "stint:", err)
		os.Exit(1)
	}
}
