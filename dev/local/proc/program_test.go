package proc

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFindInstallsAMissingProgram(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	program := Program{Names: []string{"some-server"}, Apt: "some-deb", Brew: "some-formula"}
	if _, err := program.Find(t.Context()); err == nil || !strings.Contains(err.Error(), "some-deb") {
		t.Errorf("with no package manager: got %v, want the package's name", err)
	}

	const brew = "#!/bin/sh\n[ \"$*\" = 'install some-formula' ] && /bin/cp \"$0\" \"$PATH/some-server\"\n"
	if err := os.WriteFile(filepath.Join(bin, "brew"), []byte(brew), 0o700); err != nil {
		t.Fatal(err)
	}
	if path, err := program.Find(t.Context()); path != filepath.Join(bin, "some-server") {
		t.Errorf("got %q, %v", path, err)
	}
}
