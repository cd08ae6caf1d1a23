// A function that answers with its process id, or hangs when the event is "hang".
package main

import (
	"fmt"
	"os"
	"time"

	"github.com/aws/aws-lambda-go/lambda"
)

func main() {
	if os.Getenv("GREETING") == "" {
		fmt.Println("GREETING is not set")
		os.Exit(1)
	}
	lambda.Start(func(event string) (int, error) {
		fmt.Println(os.Getenv("GREETING"), event)
		if event == "hang" {
			time.Sleep(time.Hour)
		}
		return os.Getpid(), nil
	})
}
