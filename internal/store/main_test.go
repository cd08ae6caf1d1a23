package store_test

import (
	"testing"

	"github.com/stintjobs/stint/dev/local"
)

func TestMain(m *testing.M) { local.Main(m) }
