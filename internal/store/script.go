package store

import (
	"embed"
	"regexp"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Format is the version of the layout. lua/lib/script.lua has it too.
const Format = 2

//go:embed lua
var lua embed.FS

var requirement = regexp.MustCompile(`require '(\w+)'`)

// link returns a script's text with the modules of lua/lib that it requires, and no others.
// Redis has no require, so each module becomes a local that is declared before its first use.
func link(name string) string {
	var text strings.Builder
	linked := map[string]bool{}
	var resolve func(path string) string
	resolve = func(path string) string {
		return requirement.ReplaceAllStringFunc(source(path), func(match string) string {
			module := requirement.FindStringSubmatch(match)[1]
			if !linked[module] {
				linked[module] = true
				body := resolve("lua/lib/" + module + ".lua")
				text.WriteString("local module_" + module + " = (function()\n" + body + "end)()\n")
			}
			return "module_" + module
		})
	}
	main := resolve("lua/" + name + ".lua")
	return source("lua/lib/prelude.lua") + text.String() + main
}

func source(path string) string {
	text, err := lua.ReadFile(path)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// script is one file of lua/, linked when it is first run.
type script func() *redis.Script

func newScript(name string) script {
	return sync.OnceValue(func() *redis.Script { return redis.NewScript(link(name)) })
}
