package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

// bar shows how many mails have arrived. On a terminal it moves, below the lines.
// Anywhere else it begins each line, and writes no control character.
type bar struct {
	total int64
	live  bool
}

func newBar(total int) *bar {
	return &bar{total: int64(total), live: term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (b *bar) text(done, width int64) string {
	filled := min(done, b.total) * width / b.total
	return fmt.Sprintf("[%-*s] %4d/%d", int(width), strings.Repeat("#", int(filled)), done, b.total)
}

func (b *bar) draw(done int64) {
	if b.live {
		fmt.Print("\r", b.text(done, 50))
	}
}

func (b *bar) erase() {
	if b.live {
		fmt.Print("\r\x1b[K")
	}
}

func (b *bar) line(done int64, text string) {
	if !b.live {
		text = b.text(done, 20) + "  " + text
	}
	b.erase()
	fmt.Println(text)
	b.draw(done)
}
