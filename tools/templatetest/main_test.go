package templatetest

import (
	"testing"

	"github.com/stintjobs/stint/dev/local"
)

const root = "../.."

func TestMain(m *testing.M) { local.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
