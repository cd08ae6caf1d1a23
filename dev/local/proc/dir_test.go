package proc

import (
	"os"
	"runtime"
	"testing"
	"weak"
)

func TestAFolderLastsThoughOnlyItsPathIsKept(t *testing.T) {
	d, err := NewDir("test")
	if err != nil {
		t.Fatal(err)
	}
	path, forgotten := d.Path, weak.Make(d)
	runtime.GC()
	if forgotten.Value() == nil {
		t.Fatal("the folder was collected, so its janitor removes it")
	}
	forgotten.Value().Remove()
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Errorf("after Remove: %v", err)
	}
}
