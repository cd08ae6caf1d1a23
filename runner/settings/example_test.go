package settings_test

import (
	"fmt"
	"os"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/settings"
)

func ExampleLoad() {
	_ = os.Setenv("STINT_REDIS_URL", "redis://127.0.0.1:6379")
	defer os.Unsetenv("STINT_REDIS_URL")

	s, err := settings.Load()
	if err != nil {
		panic(err)
	}
	q, err := s.OpenQueue(s.Queue())
	if err != nil {
		panic(err)
	}
	defer q.Close()
	r, err := runner.New(q, s.Runner())
	if err != nil {
		panic(err)
	}
	fmt.Println(r.Queues()[0].Name())
	// Output: default
}

func ExampleRead() {
	_ = os.Setenv("EXPORT_TIMEOUT", "30")
	defer os.Unsetenv("EXPORT_TIMEOUT")

	type config struct {
		Bucket  string        `envconfig:"EXPORT_BUCKET" required:"true"`
		Timeout time.Duration `envconfig:"EXPORT_TIMEOUT" default:"1m"`
	}
	_, err := settings.Read[config]()
	fmt.Println(err)
	// Output:
	// EXPORT_BUCKET is not set
	// EXPORT_TIMEOUT needs a unit: write 30s
}
