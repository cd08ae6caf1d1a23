package store

import (
	"embed"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Format is the version of the layout. lua/lib/script.lua has it too.
const Format = 2

//go:embed lua
var lua embed.FS

// link returns a script's text with the modules of lua/lib that it requires, except any that it must do without.
// Redis has no require, so each module becomes a block that comes before its first use.
// A cold start waits for this, so it makes no use of regular expressions.
func link(main string, without ...string) string {
	var modules strings.Builder
	linked := map[string]bool{}
	var resolve func(text string) string
	resolve = func(text string) string {
		parts := strings.Split(text, "require '")
		for i := 1; i < len(parts); i++ {
			module, rest, _ := strings.Cut(parts[i], "'")
			if parts[i] = "module_" + module + rest; slices.Contains(without, module) {
				parts[i] = "nil" + rest
			} else if !linked[module] {
				linked[module] = true
				body := strings.TrimSuffix(resolve(source("lua/lib/"+module+".lua")), "return "+module+"\n")
				fmt.Fprintf(&modules, "local module_%[1]s do\n%[2]smodule_%[1]s = %[1]s end\n", module, body)
			}
		}
		return strings.Join(parts, "")
	}
	main = resolve(main)
	return source("lua/lib/prelude.lua") + modules.String() + main
}

// prune drops the modules' functions that the script cannot reach, since Redis would make a closure of each on every call.
// Such a function starts with "function module.name(" and ends with the next "end" that is not indented.
func prune(text string) string {
	type part struct{ name, function, rest string }
	var parts []part
	bodies, reached := map[string]string{}, map[string]bool{}
	for i, piece := range strings.Split(text, "\nfunction ") {
		p := part{rest: piece}
		if i > 0 {
			p.function, p.rest, _ = strings.Cut(piece, "\nend")
			p.name, _, _ = strings.Cut(p.function, "(")
			bodies[p.name] = p.function
		}
		parts = append(parts, p)
	}
	var reach func(code string)
	reach = func(code string) {
		for word := range strings.FieldsFuncSeq(code, func(r rune) bool { return r != '.' && (r|' ' < 'a' || r|' ' > 'z') }) {
			if body, ok := bodies[word]; ok && !reached[word] {
				reached[word] = true
				reach(body)
			}
		}
	}
	for _, p := range parts {
		reach(p.rest)
	}
	var kept strings.Builder
	for _, p := range parts {
		if reached[p.name] {
			kept.WriteString("\nfunction " + p.function + "\nend")
		}
		kept.WriteString(p.rest)
	}
	return kept.String()
}

// source returns a file without its lines of comment.
func source(path string) string {
	text, err := lua.ReadFile(path)
	if err != nil {
		panic(err)
	}
	var code strings.Builder
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(strings.TrimLeft(line, " "), "--") {
			code.WriteString(line)
		}
	}
	return code.String()
}

// script is one file of lua/, linked when it is first run.
type script func() *redis.Script

func newScript(name string) script {
	return sync.OnceValue(func() *redis.Script { return redis.NewScript(link(source("lua/" + name + ".lua"))) })
}

// newLeanScript is for a script that is so short and so frequent that setting up its functions is much of its time.
func newLeanScript(name string, without ...string) script {
	return sync.OnceValue(func() *redis.Script { return redis.NewScript(prune(link(source("lua/"+name+".lua"), without...))) })
}
