package emulator

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stintjobs/stint/dev/local/proc"
)

const (
	program = "github.com/aws/aws-lambda-runtime-interface-emulator/cmd/aws-lambda-rie"
	version = "v0.0.0-20261030222936-bef5c4ba774d"
)

// install returns the emulator's path in the user's cache folder, building it there on first use.
func install(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "stint", "aws-lambda-rie-"+version)
	path := filepath.Join(dir, "aws-lambda-rie")
	return path, proc.Exclusively(func() error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		fmt.Fprintln(os.Stderr, "Installing the Lambda Runtime Interface Emulator with go install, into", dir)
		cmd := exec.CommandContext(ctx, "go", "install", program+"@"+version)
		cmd.Env = append(os.Environ(), "GOBIN="+dir)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("go install %s: %w\n%s", program, err, out)
		}
		return nil
	})
}
