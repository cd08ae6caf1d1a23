//go:build all

package templatetest

import (
	"debug/elf"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.yaml.in/yaml/v4"

	"github.com/stintjobs/stint/dev/devstack"
	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/emulator"
	"github.com/stintjobs/stint/dev/local/smtpd"
)

func read(path string) []byte { return must(os.ReadFile(filepath.Join(root, path))) }

type template struct {
	Globals struct {
		Function struct {
			Architectures []string                     `yaml:"Architectures"`
			Environment   map[string]map[string]string `yaml:"Environment"`
		} `yaml:"Function"`
	} `yaml:"Globals"`
	Resources map[string]struct {
		Metadata map[string]string `yaml:"Metadata"`
	} `yaml:"Resources"`
}

func readTemplate(t *testing.T) (tmpl template) {
	t.Helper()
	if err := yaml.Unmarshal(read("template.yaml"), &tmpl); err != nil {
		t.Fatal(err)
	}
	return tmpl
}

// copySource copies the module as sam build does, without .git. It also leaves out what builds have written.
func copySource(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "scratch dir")
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", ".tools", ".aws-sam", "bin", "dist", "node_modules"}, entry.Name()):
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(dir, path), 0o755)
		case entry.Type().IsRegular():
			return os.WriteFile(filepath.Join(dir, path), read(path), 0o644)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestSAMBuildMakesAStaticARMBinaryOfEachFunction(t *testing.T) {
	t.Parallel()
	tmpl, source := readTemplate(t), copySource(t)
	var built []string
	for id, resource := range tmpl.Resources {
		if resource.Metadata["BuildMethod"] != "makefile" {
			continue
		}
		artifacts := filepath.Join(t.TempDir(), "build dir")
		cmd := exec.CommandContext(t.Context(), "make", "--makefile", filepath.Join(source, "Makefile"), "build-"+id)
		cmd.Dir, cmd.Env = source, append(os.Environ(), "ARTIFACTS_DIR="+artifacts)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		program := must(elf.Open(filepath.Join(artifacts, "bootstrap")))
		if program.Machine != elf.EM_AARCH64 || program.Section(".interp") != nil {
			t.Errorf("%s is not a static arm64 program", id)
		}
		_ = program.Close()
		built = append(built, id)
	}
	if slices.Sort(built); !slices.Equal(built, []string{"CronFunction", "HttpFunction"}) || !slices.Equal(tmpl.Globals.Function.Architectures, []string{"arm64"}) {
		t.Errorf("the template builds %v for %v", built, tmpl.Globals.Function.Architectures)
	}
}

func TestTheSampleEventsWorkInTheEmulator(t *testing.T) {
	t.Parallel()
	var file struct{ Parameters map[string]string }
	if err := json.Unmarshal(read("local/env.json"), &file); err != nil {
		t.Fatal(err)
	}
	// The events name the queue "default", so this test needs a Redis of its own.
	mail, database := smtpd.For(t, smtpd.Options{}), local.DatabaseURL(t)
	servers := map[string]string{"STINT_REDIS_URL": local.OwnRedis(t).URL, "STINT_DATABASE_URL": database, "STINT_SMTP_URL": mail.URL}
	listed := readTemplate(t).Globals.Function.Environment["Variables"]
	var env []string
	for name, value := range file.Parameters {
		if _, ok := listed[name]; !ok {
			t.Errorf("sam local would ignore %s, which template.yaml does not list", name)
		}
		if own, ok := servers[name]; ok {
			value = own
		}
		env = append(env, name+"="+value)
	}
	bin := t.TempDir()
	if err := devstack.Build(t.Context(), bin); err != nil {
		t.Fatal(err)
	}
	functions := map[string]*emulator.Emulator{}
	for _, name := range []string{"cron", "http"} {
		functions[name] = emulator.For(t, emulator.Function{Binary: filepath.Join(bin, name, "bootstrap"), Env: env, Timeout: 30 * time.Second})
	}

	unsent := must(fs.Glob(os.DirFS(root+"/local/events"), "*.json"))
	send := func(event, want string, mails int) {
		t.Helper()
		unsent = slices.DeleteFunc(unsent, func(name string) bool { return name == event })
		function, _, _ := strings.Cut(event, "-")
		answer := string(must(functions[function].Invoke(t.Context(), read("local/events/"+event))).Body)
		if !strings.Contains(answer, want) || len(mail.Messages()) != mails {
			t.Fatalf("%s: want %s and %d mails, got %d and %s", event, want, mails, len(mail.Messages()), answer)
		}
	}
	db := must(pgx.Connect(t.Context(), database))
	defer db.Close(t.Context())

	send("cron-migrate.json", `"migrated":true`, 0)
	send("cron-tick.json", `"stopped":"idle"`, 0)
	send("cron-doctor.json", `"findings":[{`, 0)
	must(db.Exec(t.Context(), string(read("local/documents.sql"))))
	send("cron-enqueue.json", `"completed":3`, 2)
	must(db.Exec(t.Context(), string(read("local/documents.sql"))))
	send("http-enqueue.json", `"statusCode":202`, 2)
	send("http-stats.json", `\"waiting\":1`, 2)
	send("http-run.json", `\"completed\":3`, 4)

	if len(unsent) > 0 {
		t.Errorf("never sent: %v", unsent)
	}
	for name, function := range functions {
		if !strings.Contains(string(function.Logs()), `"CloudWatchMetrics"`) {
			t.Errorf("the %s function wrote no metrics", name)
		}
	}
}
