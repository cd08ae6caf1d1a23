package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A Program says where to look for an executable, and which package provides it.
type Program struct {
	Names []string // looked for on PATH, in order
	Globs []string // then these; of several matches the last wins, which is the newest version
	Apt   string
	Brew  string
}

// Find returns the program's path, installing its package first if need be.
func (p Program) Find(ctx context.Context) (string, error) {
	if path := p.look(); path != "" {
		return path, nil
	}
	err := Exclusively(func() error {
		if p.look() != "" {
			return nil // another process has just installed it
		}
		return p.install(ctx)
	})
	if err != nil {
		return "", fmt.Errorf("%s is missing and could not be installed (apt: %s, Homebrew: %s): %w", p.Names[0], p.Apt, p.Brew, err)
	}
	if path := p.look(); path != "" {
		return path, nil
	}
	return "", fmt.Errorf("%s is still missing after its package was installed: put it on PATH", p.Names[0])
}

func (p Program) look() string {
	for _, name := range p.Names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	for _, glob := range p.Globs {
		if paths, _ := filepath.Glob(glob); len(paths) > 0 {
			return paths[len(paths)-1]
		}
	}
	return ""
}

func (p Program) install(ctx context.Context) error {
	var steps [][]string
	switch {
	case onPath("apt-get"):
		apt := []string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"}
		if os.Geteuid() != 0 {
			apt = append([]string{"sudo"}, apt...)
		}
		steps = [][]string{
			slices.Concat(apt, []string{"update"}),
			slices.Concat(apt, []string{"install", "-y", "--no-install-recommends", p.Apt}),
		}
	case onPath("brew"):
		steps = [][]string{{"brew", "install", p.Brew}}
	default:
		return errors.New("this machine has neither apt-get nor brew")
	}

	var err error
	for _, step := range steps {
		fmt.Fprintf(os.Stderr, "%s is missing, so running: %s\n", p.Names[0], strings.Join(step, " "))
		cmd := exec.CommandContext(ctx, step[0], step[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		err = cmd.Run() // only the last step counts: one stale apt source fails an update
	}
	return err
}

func onPath(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// Exclusively runs install while no other process of this user installs anything: go test runs
// several packages at once, and each may find the same program missing.
func Exclusively(install func() error) error {
	lock, err := os.OpenFile(filepath.Join(os.TempDir(), fmt.Sprintf("stint-install-%d.lock", os.Geteuid())), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return install()
}
