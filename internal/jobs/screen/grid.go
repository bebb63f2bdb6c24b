package screen

import (
	"bytes"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// A cell holds a character and at most one combining mark. The zero cell is blank.
type cell struct{ char, mark rune }

// rightHalf fills the second cell of a wide character.
const rightHalf = -1

// A row is blank past its length, which makes erasing and scrolling cheap.
type row []cell

// extend returns the row with at least n cells.
func (r row) extend(n int) row {
	if n <= len(r) {
		return r
	}
	return append(r, make(row, n-len(r))...)
}

// split blanks a wide character that straddles the left edge of column x.
func (r row) split(x int) {
	if x > 0 && x < len(r) && r[x].char == rightHalf {
		r[x-1], r[x] = cell{}, cell{}
	}
}

func (r row) cut(n int) row {
	r.split(n)
	return r[:min(n, len(r))]
}

func (r row) erase(from, to int) row {
	if to >= len(r) {
		return r.cut(from)
	}
	r.split(from)
	r.split(to)
	clear(r[from:to])
	return r
}

func (r row) insert(x, n, cols int) row {
	if x >= len(r) {
		return r
	}
	n = min(n, cols-x)
	r.split(x)
	r = r.cut(cols - n)
	r = r.extend(len(r) + n)
	copy(r[x+n:], r[x:])
	clear(r[x : x+n])
	return r
}

func (r row) remove(x, n int) row {
	if x+n >= len(r) {
		return r.cut(x)
	}
	r.split(x)
	r.split(x + n)
	return slices.Delete(r, x, x+n)
}

type grid []row

func (g grid) erase() {
	for y := range g {
		g[y] = g[y][:0]
	}
}

// scroll moves the rows up by n, or down if n is negative, and reuses the memory of those that leave.
func (g grid) scroll(n int) {
	switch {
	case n >= len(g) || -n >= len(g):
		g.erase()
	case n == 1:
		first := g[0]
		copy(g, g[1:])
		g[len(g)-1] = first[:0]
	case n < 0:
		slices.Reverse(g)
		g.scroll(-n)
		slices.Reverse(g)
	default:
		g[:n].erase()
		slices.Reverse(g[:n])
		slices.Reverse(g[n:])
		slices.Reverse(g)
	}
}

// resized returns the grid at a new size, and how many rows left at the top to keep row y in sight.
func (g grid) resized(cols, rows, y int) (next grid, lost int) {
	lost = min(max(0, y-rows+1), len(g))
	next = make(grid, rows)
	copy(next, g[lost:])
	for i := range next {
		next[i] = next[i].cut(cols)
	}
	return next, lost
}

func (g grid) text() string {
	var out []byte
	for _, r := range g {
		for _, c := range r {
			if c.char != rightHalf {
				out = utf8.AppendRune(out, max(c.char, ' '))
			}
			if c.mark > 0 {
				out = utf8.AppendRune(out, c.mark)
			}
		}
		out = append(bytes.TrimRight(out, " "), '\n')
	}
	return string(bytes.TrimRight(out, "\n"))
}

func columns(r rune) int {
	if r < 0x300 {
		return 1
	}
	if unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf) {
		return 0
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// lineDrawing translates from the DEC special graphics set.
func lineDrawing(r rune) rune {
	if r < '_' || r > '~' {
		return r
	}
	return []rune(" ◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·")[r-'_']
}
