package screen

// A cursor is what "save cursor" saves.
type cursor struct {
	x, y int
	// wrapDue is set once the last column is filled. The line wraps only if another character follows.
	wrapDue  bool
	origin   bool    // rows count from the top of the scroll region
	graphics [2]bool // which of the sets G0 and G1 draw lines
	set      int
}

// A terminal is the emulated state. The cursor is always on the grid, and no row is longer than cols.
type terminal struct {
	cursor
	cols        int
	rows        grid
	hidden      grid // the main screen while the alternate one shows
	top, bottom int  // the scroll region, inclusive
	saved       cursor
	hiddenSaved cursor
	tabs        []bool
	lastChar    rune

	noWrap, inserting, applicationCursor bool

	replies []byte
}

func (t *terminal) resize(cols, rows int) {
	cols, rows = clamp(cols, 1, maxCols), clamp(rows, 1, maxRows)
	if cols == t.cols && rows == len(t.rows) {
		return
	}
	var lost int
	if t.hidden != nil {
		t.hidden, t.hiddenSaved.y = t.hidden.rewrapped(cols, t.hiddenSaved.y)
		t.hidden, lost = t.hidden.resized(cols, rows, t.hiddenSaved.y)
		t.hiddenSaved.y -= lost
	} else if cols != t.cols { // a program on the alternate screen redraws all of it
		oldY := t.y
		t.rows, t.y = t.rows.rewrapped(cols, t.y)
		t.saved.y += t.y - oldY
	}
	t.rows, lost = t.rows.resized(cols, rows, t.y)
	t.saved.y -= lost
	t.cols, t.top, t.bottom = cols, 0, rows-1
	t.extendTabs()
	t.moveTo(t.x, t.y-lost)
}

func (t *terminal) extendTabs() {
	for x := len(t.tabs); x < t.cols; x++ {
		t.tabs = append(t.tabs, x%8 == 0)
	}
}

func (t *terminal) reset() {
	t.rows.erase()
	*t = terminal{cols: t.cols, rows: t.rows, bottom: len(t.rows) - 1, tabs: t.tabs[:0], replies: t.replies}
	t.extendTabs()
}

func clamp(n, low, high int) int { return max(low, min(n, high)) }

func (t *terminal) moveTo(x, y int) {
	t.x, t.y, t.wrapDue = clamp(x, 0, t.cols-1), clamp(y, 0, len(t.rows)-1), false
}

// address moves to a position as programs count it.
func (t *terminal) address(x, y int) {
	if t.origin {
		y = min(y+t.top, t.bottom)
	}
	t.moveTo(x, y)
}

// moveDown moves by n rows, up if negative, and stops at a margin of the scroll region.
func (t *terminal) moveDown(x, n int) {
	y := t.y + n
	if t.y >= t.top {
		y = max(y, t.top)
	}
	if t.y <= t.bottom {
		y = min(y, t.bottom)
	}
	t.moveTo(x, y)
}

func (t *terminal) restore() {
	t.cursor = t.saved
	t.moveTo(t.x, t.y)
	t.wrapDue = t.saved.wrapDue && t.saved.x == t.cols-1
}

func (t *terminal) region() grid { return t.rows[t.top : t.bottom+1] }

func (t *terminal) lineFeed() {
	if t.y == t.bottom {
		t.region().scroll(1)
	}
	t.moveDown(t.x, 1)
}

// tab moves over n tab stops, in the direction of step.
func (t *terminal) tab(n, step int) {
	for n > 0 && t.x+step >= 0 && t.x+step < t.cols {
		if t.moveTo(t.x+step, t.y); t.tabs[t.x] {
			n--
		}
	}
}

// wrap makes room for a character of n columns.
func (t *terminal) wrap(n int) {
	switch {
	case t.noWrap:
		t.x = min(t.x, t.cols-n)
	case t.wrapDue || t.x+n > t.cols:
		t.rows[t.y].setContinued()
		t.x = 0
		t.lineFeed()
	}
}

// claim returns the n cells at the cursor for the caller to fill, and moves past them.
func (t *terminal) claim(n int) row {
	r, x := t.rows[t.y], t.x
	if t.inserting {
		r = r.insert(x, n, t.cols)
	}
	r.split(x)
	r.split(x + n)
	t.rows[t.y] = r.extend(x + n)
	t.x, t.wrapDue = min(x+n, t.cols-1), x+n == t.cols
	return t.rows[t.y][x : x+n]
}

func (t *terminal) printASCII(b []byte) {
	if t.graphics[t.set] {
		for _, c := range b {
			t.print(lineDrawing(rune(c)))
		}
		return
	}
	t.lastChar = rune(b[len(b)-1])
	for len(b) > 0 {
		t.wrap(1)
		cells := t.claim(min(len(b), t.cols-t.x))
		for i := range cells {
			cells[i] = cell{char: rune(b[i])}
		}
		b = b[len(cells):]
	}
}

func (t *terminal) print(r rune) { t.repeat(r, 1) }

func (t *terminal) repeat(r rune, times int) {
	size := columns(r)
	if size == 0 {
		t.combine(r)
		return
	}
	t.lastChar = r
	for times > 0 && size <= t.cols {
		t.wrap(size)
		cells := t.claim(size * min(times, (t.cols-t.x)/size))
		for i := 0; i < len(cells); i += size {
			cells[i+size-1] = cell{char: rightHalf}
			cells[i] = cell{char: r}
			times--
		}
	}
}

func (t *terminal) combine(mark rune) {
	r, x := t.rows[t.y], t.x
	if !t.wrapDue {
		x--
	}
	if x >= 0 && x < len(r) && r[x].mark <= 0 {
		r[x].mark = mark
	}
}

func (t *terminal) useAlternate(on bool) {
	switch {
	case on && t.hidden == nil:
		t.rows, t.hidden, t.hiddenSaved = make(grid, len(t.rows)), t.rows, t.saved
	case !on && t.hidden != nil:
		t.rows, t.hidden, t.saved = t.hidden, nil, t.hiddenSaved
	}
}
