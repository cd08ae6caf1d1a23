package proc

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// janitor waits for its input to close, which happens however the parent ends. It then ends the
// server named on the last line ("signal pid"), if any, and removes the folder.
const janitor = `
while read -r line; do server=$line; done
if [ -n "$server" ]; then kill -$server; sleep 1; fi
rm -rf "$1"`

// A Dir is a temporary folder for one server. It does not outlive the process that made it.
type Dir struct {
	Path string

	owner   *syscall.Credential // nil for the current user
	janitor *exec.Cmd
	orders  io.WriteCloser
	remove  sync.Once
}

// inUse keeps each Dir from the garbage collector, which would close its janitor's input.
var inUse sync.Map

// NewDir makes a folder whose programs run as the current user.
func NewDir(name string) (*Dir, error) {
	path, err := os.MkdirTemp("", "stint-"+name+"-")
	if err != nil {
		return nil, err
	}
	d := &Dir{Path: path, janitor: exec.Command("/bin/sh", "-c", janitor, "stint-janitor", path)}
	d.janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of Ctrl-C's reach
	if d.orders, err = d.janitor.StdinPipe(); err == nil {
		err = d.janitor.Start()
	}
	if err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	inUse.Store(d, true)
	return d, nil
}

// NewUnprivilegedDir is NewDir for programs that refuse root: under root, they run as nobody.
func NewUnprivilegedDir(name string) (*Dir, error) {
	if os.Geteuid() != 0 {
		return NewDir(name)
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("%s refuses to run as root: %w", name, err)
	}
	uid, _ := strconv.Atoi(nobody.Uid) // decimal on every Unix
	gid, _ := strconv.Atoi(nobody.Gid)
	d, err := NewDir(name)
	if err != nil {
		return nil, err
	}
	d.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	if err := os.Chown(d.Path, uid, gid); err != nil {
		d.Remove()
		return nil, err
	}
	return d, nil
}

// Command prepares a program to run in d, as d's owner.
func (d *Dir) Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = d.Path
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: d.owner}
	return cmd
}

// Write creates a file that d's programs can read.
func (d *Dir) Write(name, content string) error {
	return os.WriteFile(filepath.Join(d.Path, name), []byte(content), 0o644) // the folder itself is private
}

// Remove deletes the folder. Calling it again does nothing.
func (d *Dir) Remove() {
	d.remove.Do(func() {
		inUse.Delete(d)
		_ = d.orders.Close()
		_ = d.janitor.Wait()
	})
}

// watch tells the janitor which server is running, if any.
func (d *Dir) watch(p *Process) {
	line := ""
	if p != nil {
		line = fmt.Sprint(int(p.quit), p.PID())
	}
	_, _ = fmt.Fprintln(d.orders, line) // fails only after Remove
}
