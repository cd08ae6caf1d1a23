// Command bench measures stint beside BullMQ and River, on private servers and the same work,
// and then stint alone on inputs of every shape. Run it with make bench; -h lists its flags.
//
// Each contender is a program of its own (see package work). A figure counts only if the right
// jobs ran the right number of times. A missed target is reported; only a failed check is an error.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

type scenario struct {
	name, about string
	run         func(context.Context, *lab) error
}

var (
	// These need the machine to themselves.
	besidePeers = []scenario{
		{"drain", "drain no-op jobs on loopback", drainLoopback},
		{"latency", "the same with a 2 ms round trip", drainFarAway},
		{"bulk", "bulk enqueue", enqueueBulk},
		{"single", "single enqueues, from one caller and from 50", enqueueSingly},
		{"fanout", "100,000 children and a final step", fanOut},
		{"guarded", "guarded jobs against a bare UPDATE", guarded},
		{"commands", "Redis commands and CPU per job", commands},
		{"idle", "an idle invocation", idle},
		{"bytes", "Redis bytes per waiting job", waitingBytes},
		{"cold", "cold start of the cron function", coldStart},
	}
	// These mostly sleep, so they run at the same time.
	sleepers = []scenario{
		{"share", "share of a 10 s invocation spent on jobs", share},
		{"recovery", "how soon a killed job runs again", recovery},
	}
	stintAlone = []scenario{
		{"args", "arguments of 100 B, 10 KB and 1 MiB", wideArgs},
		{"backlog", "backlogs of a thousand to a million", wideBacklog},
		{"delayed", "a million delayed jobs", wideDelayed},
		{"features", "kinds, failures, priorities, tenants, limits, parallel invocations", wideFeatures},
		{"interfaces", "enqueue through Go, HTTP, the Lambda event and the CLI", interfaces},
		{"kills", "a fan-out of a million through 2 s invocations, with kills", fanOutWithKills},
		{"control", "bulk actions on a million jobs", control},
	}
	groups = map[string][]scenario{
		"peers": slices.Concat(besidePeers, sleepers),
		"wide":  stintAlone,
		"all":   slices.Concat(besidePeers, sleepers, stintAlone),
	}
)

func main() {
	log.SetFlags(0)
	names := flag.String("scenario", "all", "scenarios to run, with commas between; or peers, wide or all")
	runs := flag.Int("runs", 3, "runs of each measurement; those of a million jobs or over a minute run once")
	scale := flag.Float64("scale", 1, "share of the full work, such as 0.02 to see that everything runs")
	jsonPath := flag.String("json", "", "also write the results as JSON to this `file`, which is relative to tools/bench/")
	markdownPath := flag.String("markdown", "", "also write the results as Markdown to this `file`, likewise")
	flag.Usage = func() {
		flag.PrintDefaults()
		log.Print("\nScenarios:")
		for _, s := range groups["all"] {
			log.Printf("  %-11s %s", s.name, s.about)
		}
	}
	flag.Parse()
	chosen, err := choose(*names)
	if err != nil {
		log.Fatal(err)
	}
	if *runs < 1 || !(*scale > 0) || flag.NArg() > 0 {
		log.Fatal("-runs and -scale must be above zero, and all arguments are flags")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	results := &report{Runs: *runs, Scale: *scale}
	err = measure(ctx, chosen, results)
	stop()
	if results.Machine != "" {
		fmt.Print(results.text())
	}
	if err := errors.Join(err, results.save(*jsonPath, *markdownPath)); err != nil {
		log.Fatal(err)
	}
}

func choose(names string) (map[string]bool, error) {
	chosen := map[string]bool{}
	for name := range strings.SplitSeq(names, ",") {
		known := false
		for _, s := range groups["all"] {
			if s.name == name || slices.ContainsFunc(groups[name], func(member scenario) bool { return member.name == s.name }) {
				chosen[s.name], known = true, true
			}
		}
		if !known {
			return nil, fmt.Errorf("there is no scenario %q; -h lists them", name)
		}
	}
	return chosen, nil
}

// measure runs the chosen scenarios. One that fails does not stop the rest.
func measure(ctx context.Context, chosen map[string]bool, results *report) error {
	l, err := openLab(ctx, results.Runs, results.Scale)
	if err != nil {
		return err
	}
	defer l.close()
	if results.Machine, err = l.describe(ctx); err != nil {
		return err
	}

	run := func(s scenario, shared bool) (found findings) {
		if !chosen[s.name] || ctx.Err() != nil {
			return found
		}
		own, start := *l, time.Now()
		own.scenario, own.shared, own.findings = s.name, shared, &found
		log.Printf("%s: %s", s.name, s.about)
		if err := s.run(ctx, &own); err != nil {
			log.Printf("%s FAILED: %v", s.name, err)
			found.Failures = append(found.Failures, s.name+": "+err.Error())
		}
		log.Printf("%s took %.0f s", s.name, time.Since(start).Seconds())
		return found
	}
	for _, s := range besidePeers {
		results.add(run(s, false))
	}
	if err := l.reset(ctx); err != nil {
		return err
	}
	slept := make([]findings, len(sleepers))
	var sleeping sync.WaitGroup
	for i, s := range sleepers {
		sleeping.Go(func() { slept[i] = run(s, true) })
	}
	sleeping.Wait()
	results.add(slept...)
	for _, s := range stintAlone {
		results.add(run(s, false))
	}
	if len(results.Failures) > 0 {
		return fmt.Errorf("%d of %d scenarios failed", len(results.Failures), len(chosen))
	}
	return ctx.Err()
}
