package store

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Extension is another package's script. Like this package's own, it follows the prelude and may require modules of lua/lib.
type Extension func() *redis.Script

const loader = `local loaders, loaded = {}, {}
local function require(name)
  loaded[name] = loaded[name] or loaders[name]()
  return loaded[name]
end
`

// NewExtension links a script when it is first run.
func NewExtension(main string) Extension {
	return sync.OnceValue(func() *redis.Script {
		required, linked := regexp.MustCompile(`require\W+(\w+)'`), map[string]bool{}
		var modules strings.Builder
		for unread := []string{main}; len(unread) > 0; unread = unread[1:] {
			for _, match := range required.FindAllStringSubmatch(unread[0], -1) {
				if name := match[1]; !linked[name] {
					linked[name], unread = true, append(unread, source("lua/lib/"+name+".lua"))
					fmt.Fprintf(&modules, "function loaders.%s()\n%send\n", name, unread[len(unread)-1])
				}
			}
		}
		return redis.NewScript(source("lua/lib/prelude.lua") + loader + modules.String() + main)
	})
}

// Run sends a request to the script, which gets more keys after the queue's own. It decodes
// the reply, and returns the lists that follow it, with "" for what is missing.
func (e Extension) Run(ctx context.Context, q *Queue, moreKeys []string, request, reply any) (lists [][]string, _ error) {
	keys, packed := slices.Concat(q.keys, moreKeys), pack(request)
	parts, err := resend(ctx, q, func() ([]any, error) { return e().Run(ctx, q.client, keys, packed).Slice() })
	if err != nil {
		return nil, explain(err)
	}
	head, _ := parts[0].(string)
	if err := decode(head, &reply); err != nil {
		return nil, fmt.Errorf("unreadable reply from redis: %w", err)
	}
	for _, part := range parts[1:] {
		values, _ := part.([]any)
		list := make([]string, len(values))
		for i, value := range values {
			list[i], _ = value.(string)
		}
		lists = append(lists, list)
	}
	return lists, nil
}
