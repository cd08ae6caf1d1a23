package local

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// The test runs itself as a child, which starts both servers and is then ended without warning.
func TestNothingOutlivesItsParent(t *testing.T) {
	t.Parallel()
	const childVar = "STINT_TEST_BE_THE_PARENT"
	if os.Getenv(childVar) != "" {
		r, p := OwnRedis(t), OwnPostgres(t)
		fmt.Println(r.Addr, r.dir.Path, p.Addr, p.dir.Path)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}

	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			child := exec.Command(os.Args[0], "-test.run=^TestNothingOutlivesItsParent$")
			child.Env = append(os.Environ(), childVar+"=1")
			child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stdin, err := child.StdinPipe()
			check(t, "pipe", err)
			stdout, err := child.StdoutPipe()
			check(t, "pipe", err)
			check(t, "start", child.Start())

			var addrs, dirs [2]string
			_, err = fmt.Fscanln(bufio.NewReader(stdout), &addrs[0], &dirs[0], &addrs[1], &dirs[1])
			check(t, "read the servers' addresses", err)
			for i := range addrs {
				if _, err := os.Stat(dirs[i]); err != nil || !answers(addrs[i]) {
					t.Fatalf("no server at %s in %s", addrs[i], dirs[i])
				}
			}

			check(t, "signal", syscall.Kill(-child.Process.Pid, sig)) // the whole group, as Ctrl-C does
			_ = stdin.Close()                                         // a background job ignores SIGINT
			_ = child.Wait()
			for i := range addrs {
				Eventually(t, dirs[i]+" and its server to go", func() bool {
					_, err := os.Stat(dirs[i])
					return os.IsNotExist(err) && !answers(addrs[i])
				})
			}
		})
	}
}

func answers(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	return err == nil && conn.Close() == nil
}
