package job_test

import (
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/stintjobs/stint/runner/job"
)

func Example() {
	type User struct {
		Email string `json:"email"`
	}
	const Welcome = job.Kind[User]("welcome")

	j := Welcome.New(User{Email: "new@example.com"}).ID("welcome-42").Delay(30 * time.Second).Attempts(3)
	encoded, err := json.Marshal(j)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(encoded))
	// Output: {"kind":"welcome","args":{"email":"new@example.com"},"id":"welcome-42","delay":"30s","attempts":3}
}

func ExampleJob_UnmarshalJSON() {
	var j job.Job
	fmt.Println(json.Unmarshal([]byte(`{"kind": "welcome", "delay": 30}`), &j))
	// Output: delay: needs a unit: write "30s"
}

func ExampleBackoff_After() {
	backoff := job.Backoff{Delay: 10 * time.Second, Max: time.Minute}
	fmt.Println(backoff.After(1), backoff.After(2), backoff.After(3), backoff.After(4), backoff.After(1000))
	// Output: 10s 20s 40s 1m0s 1m0s
}
