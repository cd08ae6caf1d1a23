//go:build all

package systemtest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stintjobs/stint/dev/local/proc"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/internal/upgrade"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// oldCommit is the last release with format 1.
const oldCommit = "6290670"

var emptyIsNil = cmpopts.EquateEmpty()

// release names a build of testdata/release.
type release string

const oldRelease, newRelease release = "old", "new"

var builtReleases = sync.OnceValues(func() (string, error) {
	dir, err := proc.NewDir("releases") // it goes when the process ends
	if err != nil {
		return "", err
	}
	in := func(name string) string { return filepath.Join(dir.Path, name) }
	if err := os.CopyFS(in("source/release"), os.DirFS("testdata/release")); err != nil {
		return "", err
	}
	for _, words := range [][]string{
		{"git", "-C", "../..", "archive", "-o", in("source.tar"), oldCommit},
		{"tar", "-xf", in("source.tar"), "-C", in("source")},
		{"go", "-C", in("source"), "build", "-trimpath", "-buildvcs=false", "-o", in(string(oldRelease)), "./release"},
		{"go", "build", "-o", in(string(newRelease)), "./testdata/release"},
	} {
		if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%q, in a clone that must have commit %s: %w\n%s", words, oldCommit, err, out)
		}
	}
	return dir.Path, nil
})

// rollout is a queue that real processes of both releases work on.
type rollout struct {
	*site
	url, programs, journal string
	// env is added to that of each process.
	env    []string
	killed map[string]bool // by process id
}

// newRollout keeps few completed jobs, so that there are tombstones and retired children.
func newRollout(t *testing.T, url string) *rollout {
	programs, err := builtReleases()
	check(t, err)
	return &rollout{
		site: &site{t: t, queue: openQueue(t, url, queue.Config{Name: "upgraded"})},
		url:  url, programs: programs, journal: filepath.Join(t.TempDir(), "journal"), env: []string{"KEEP=150"}, killed: map[string]bool{},
	}
}

// with returns the rollout with one more variable in its processes' environment.
func (r *rollout) with(variable string) *rollout {
	changed := *r
	changed.env = append(slices.Clone(r.env), variable)
	return &changed
}

type process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
	ended          chan struct{}
}

func (r *rollout) launch(cmd *exec.Cmd) *process {
	p := &process{Cmd: cmd, ended: make(chan struct{})}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.Env = append([]string{"REDIS_URL=" + r.url, "JOURNAL=" + r.journal, "STINT_REDIS_URL=" + r.url, "STINT_QUEUE=upgraded"}, r.env...)
	check(r.t, p.Start())
	go func() {
		defer close(p.ended)
		_ = p.Wait() // ProcessState says how it ended
	}()
	r.t.Cleanup(func() { <-p.ended }) // the test's context has killed it by then
	return p
}

func (r *rollout) command(of release, line string) *exec.Cmd {
	return exec.CommandContext(r.t.Context(), filepath.Join(r.programs, string(of)), strings.Fields(line)...)
}

func (r *rollout) start(of release, line string) *process { return r.launch(r.command(of, line)) }

func (r *rollout) startMigrate() *process {
	return r.launch(exec.CommandContext(r.t.Context(), buildCLI(r.t), "migrate"))
}

func (r *rollout) succeeds(p *process) {
	r.t.Helper()
	if <-p.ended; !p.ProcessState.Success() {
		r.t.Fatalf("%q: %s", p.Args, &p.stderr)
	}
}

// do runs a process for each line, one after another.
func (r *rollout) do(of release, lines ...string) {
	r.t.Helper()
	for _, line := range lines {
		r.succeeds(r.start(of, line))
	}
}

// kill fails the test if the process has ended with an error before.
func (r *rollout) kill(p *process) {
	r.t.Helper()
	_ = p.Process.Kill() // it may have ended
	if <-p.ended; p.ProcessState.ExitCode() > 0 {
		r.t.Fatalf("%q: %s", p.Args, &p.stderr)
	}
	r.killed[strconv.Itoa(p.Process.Pid)] = true
}

func (r *rollout) enqueueAs(of release, jobs ...job.Job) {
	r.t.Helper()
	var input bytes.Buffer
	for _, j := range jobs {
		check(r.t, json.NewEncoder(&input).Encode(j))
	}
	cmd := r.command(of, "enqueue")
	cmd.Stdin = &input
	r.succeeds(r.launch(cmd))
}

// task makes a job of testdata/release whose id is its name. Pairs of a field's name and its value follow.
func task(kind, name string, fields ...any) job.Job {
	args := map[string]any{"name": name}
	for pair := range slices.Chunk(fields, 2) {
		args[pair[0].(string)] = pair[1]
	}
	return job.Kind[map[string]any](kind).New(args).ID(name)
}

func (r *rollout) upgrade() {
	r.t.Helper()
	check(r.t, upgrade.Run(r.t.Context(), (*store.Queue)(r.queue)))
	expectNothingOld(r.t, r.queue)
}

// formatRow changes with every step of the conversion.
func (r *rollout) formatRow() string {
	row, err := (*store.Queue)(r.queue).Client().HGet(r.t.Context(), store.Keys(r.queue.Name())[0], "format").Result()
	check(r.t, err)
	return row
}

func (r *rollout) upgraded() bool {
	needed, err := upgrade.Needed(r.t.Context(), (*store.Queue)(r.queue))
	check(r.t, err)
	return !needed
}

// shown is all that a release's API shows of the queue.
type shown struct {
	Stats    queue.Stats
	Activity queue.Activity
	Listings map[string][]string
	Jobs     map[string]job.Record
}

func (r *rollout) show(by release) (all shown) {
	r.t.Helper()
	p := r.start(by, "show")
	r.succeeds(p)
	check(r.t, json.Unmarshal(p.stdout.Bytes(), &all))
	for _, state := range job.States() {
		equal(r.t, fmt.Sprint("jobs that the ", by, " release lists as ", state), len(all.Listings[string(state)]), all.Stats.Counts.Of(state))
	}
	return all
}

type event struct{ what, name, process string }

func (r *rollout) events() (events []event) {
	text, err := os.ReadFile(r.journal)
	if !errors.Is(err, os.ErrNotExist) {
		check(r.t, err)
	}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) == 3 {
			events = append(events, event{words[0], words[1], words[2]})
		}
	}
	return events
}

// noted returns the names that the journal has for one sort of event, in order.
func (r *rollout) noted(what string) (names []string) {
	for _, e := range r.events() {
		if e.what == what {
			names = append(names, e.name)
		}
	}
	return names
}

func (r *rollout) awaitNoted(what string, count int) {
	r.t.Helper()
	await(r.t, fmt.Sprint(count, " of ", what), func() bool { return len(r.noted(what)) >= count }, func() string { return fmt.Sprint(r.noted(what)) })
}

// drain runs the new release until no job is left to do.
func (r *rollout) drain() {
	r.t.Helper()
	await(r.t, "the queue to drain", func() bool {
		r.do(newRelease, "run 1")
		return r.upgraded() && unfinished(r.stats().Counts) == 0
	}, func() string { return fmt.Sprintf("%+v", r.stats()) })
}

// checkJournal checks that all that was produced was done, that only a kill made anything happen twice,
// and that no two jobs with one debounce key ran at once.
func (r *rollout) checkJournal() {
	r.t.Helper()
	doneBy, inside, last := map[string]string{}, map[string]string{}, map[string]string{}
	var wanted []string
	for _, e := range r.events() {
		switch e.what {
		case "wants":
			wanted = append(wanted, e.name)
		case "planted":
			for below := range strings.SplitSeq(" /0 /1 /0/0 /0/1 /0/2 /0/3 /0/4 /1/0 /1/1 /1/2 /1/3 /1/4", " ") {
				wanted = append(wanted, e.name+below)
			}
		case "last":
			last[strings.Split(e.name, "#")[0]] = e.name
		case "did":
			if before := doneBy[e.name]; before != "" && !r.killed[before] {
				r.t.Errorf("%s was done twice, first by process %s, which was not killed", e.name, before)
			}
			doneBy[e.name] = e.process
		case "enters":
			if other := inside[e.name]; other != "" && !r.killed[other] {
				r.t.Errorf("two jobs with the key %s ran at once", e.name)
			}
			inside[e.name] = e.process
		case "leaves":
			inside[e.name] = ""
		}
	}
	for _, name := range last {
		wanted = append(wanted, name)
	}
	equal(r.t, "jobs that were never done", slices.DeleteFunc(wanted, func(name string) bool { return doneBy[name] != "" }), []string{},
		emptyIsNil)
}

// checkEmpties checks the counts that no API shows. If one is wrong, something is left once all jobs are gone.
func (r *rollout) checkEmpties() {
	r.t.Helper()
	ctx, q, keys := r.t.Context(), (*store.Queue)(r.queue), store.Keys(r.queue.Name())
	_, err := r.queue.Empty(ctx)
	check(r.t, err)
	check(r.t, q.Skip(ctx, 48*time.Hour))
	r.do(newRelease, "run 3")
	equal(r.t, "records and states", q.Client().Exists(ctx, keys[1], keys[2]).Val(), 0)
	const leftovers = `
		local left, all = {}, redis.call('HGETALL', KEYS[1])
		for i = 1, #all, 2 do
			local name, row = all[i], all[i + 1] ~= '' and cmsgpack.unpack(all[i + 1]) or {}
			local wrong = name:find('^Family:') or name:find('^Key:') or name:find('^throttle:') or name:find('^Rate:')
				or (name:find('^Flow:') or name:find('^Level:')) and (row.jobs or not row.kept)
				or name == 'Queue' and (next(row.bytes) or (row.records or 0) ~= 0 or row.children or row.sweeps) or row.parked
			left[#left + 1] = wrong and name .. ' ' .. all[i + 1] or nil
		end
		return left`
	left, err := q.Client().Eval(ctx, leftovers, keys[:1]).StringSlice()
	check(r.t, err)
	members, err := q.Client().ZRange(ctx, keys[3], 0, -1).Result()
	check(r.t, err)
	left = append(left, slices.DeleteFunc(members, func(member string) bool { return strings.ContainsAny(member[:1], "EIMR") })...)
	equal(r.t, "what is left", left, nil, emptyIsNil)
}
