package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"
)

// steers reports whether r could move the cursor, command the terminal or reorder a line.
func steers(r rune) bool {
	if r >= ' ' && r <= '~' {
		return false // most text, and the tables are slow
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// plain makes text safe to print on one line. Everything that this program prints passes through it or encode.
func plain(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, steers) {
		return text
	}
	var safe strings.Builder
	for _, r := range text { // a byte that is not UTF-8 becomes U+FFFD
		if steers(r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// encode returns JSON that is as safe as plain's text. encoding/json leaves C1 and bidi controls as they are.
func encode[T any](value T, prefix string) ([]byte, error) {
	var raw bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(prefix, "  ")
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	safe := bytes.NewBuffer(make([]byte, 0, raw.Len()))
	for _, r := range strings.TrimSuffix(raw.String(), "\n") {
		if r > '~' && steers(r) {
			fmt.Fprintf(safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.Bytes(), nil
}

// note writes a line to stderr.
func (c *cli) note(format string, args ...any) {
	fmt.Fprintln(c.stderr, "stint:", plain(fmt.Sprintf(format, args...)))
}

// show prints value as JSON, or else what draw makes of it.
func show[T any](c *cli, value T, draw func(*table)) error {
	if !c.json {
		t := newTable(c.stdout)
		draw(t)
		return t.flush()
	}
	encoded, err := encode(value, "")
	if err == nil {
		_, err = fmt.Fprintf(c.stdout, "%s\n", encoded)
	}
	return err
}

// say prints value as JSON, or else a sentence.
func say[T any](c *cli, value T, format string, args ...any) error {
	return show(c, value, func(t *table) { t.row(fmt.Sprintf(format, args...)) })
}

// table aligns the cells of neighbouring rows.
type table struct {
	cells *tabwriter.Writer
	out   *bufio.Writer
}

func newTable(w io.Writer) *table {
	out := bufio.NewWriter(w)
	return &table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), out}
}

// row prints its cells as fmt would. With none, it starts a new block.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = plain(text(cell))
	}
	fmt.Fprintln(t.cells, strings.Join(texts, "\t"))
}

// field prints a name and a value, unless the value is empty.
func (t *table) field(name string, value any) {
	if text(value) != none {
		t.row(name, value)
	}
}

func (t *table) flush() error {
	_ = t.cells.Flush() // out keeps the first error
	return t.out.Flush()
}

const none = "-"

func text(cell any) string {
	var s string
	switch v := cell.(type) {
	case time.Time:
		if !v.IsZero() {
			s = v.Local().Format("2006-01-02 15:04:05 MST")
		}
	case json.RawMessage:
		s = string(v)
	default:
		s = fmt.Sprint(v)
	}
	if s == "" {
		return none
	}
	return s
}

func millis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

// brief cuts text to the width of a column.
func brief(text string) string {
	if cut := fmt.Sprintf("%.60s", text); cut != text {
		return cut + "…"
	}
	return text
}

// pageSize is the most that a queue or the ledger returns at once.
const pageSize = 1000

// pages walks a listing. fetch returns a page and the cursor of the next, which is empty at the end.
func pages[T any](fetch func(cursor string) ([]T, string, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for cursor, more := "", true; more; more = cursor != "" {
			page, next, err := fetch(cursor)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page {
				if !yield(item, nil) {
					return
				}
			}
			cursor = next
		}
	}
}

// fetchSize asks for one more than the limit, which tells whether the listing was cut short.
func fetchSize(limit uint) int {
	if limit == 0 || limit >= pageSize {
		return pageSize
	}
	return int(limit) + 1
}

// list prints up to limit items, or all for 0, as a table or a JSON array. It holds one page at a time.
// After an error the array is left open, so that no script takes it for the whole.
func list[T any](c *cli, items iter.Seq2[T, error], limit uint, header []any, cells func(T) []any) error {
	t := newTable(c.stdout)
	var printed uint
	var cutShort bool
	for item, err := range items {
		if cutShort = err == nil && limit > 0 && printed == limit; cutShort {
			break
		}
		if err == nil {
			err = listItem(c, t, item, printed == 0, header, cells)
		}
		if printed++; err == nil && printed%pageSize == 0 {
			err = t.flush()
		}
		if err != nil {
			return err
		}
	}
	switch {
	case c.json && printed == 0:
		fmt.Fprintln(t.out, "[]")
	case c.json:
		fmt.Fprintln(t.out, "\n]")
	case printed == 0:
		c.note("none found")
	}
	err := t.flush()
	if cutShort {
		c.note("these are the first %d; --limit 0 lists all", limit)
	}
	return err
}

func listItem[T any](c *cli, t *table, item T, first bool, header []any, cells func(T) []any) error {
	if !c.json {
		if first {
			t.row(header...)
		}
		t.row(cells(item)...)
		return nil
	}
	before := ","
	if first {
		before = "["
	}
	encoded, err := encode(item, "  ")
	fmt.Fprintf(t.out, "%s\n  %s", before, encoded)
	return err
}

// all makes a listing of a slice.
func all[T any](items []T, err error) iter.Seq2[T, error] {
	return pages(func(string) ([]T, string, error) { return items, "", err })
}
