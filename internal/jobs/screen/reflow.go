package screen

import "slices"

// continued is the mark of a row's last cell when its text goes on in the next row. Whatever overwrites or erases that
// cell thereby ends the line there.
const continued = -1

func (r row) continues() bool { return len(r) > 0 && r[len(r)-1].mark == continued }

func (r row) setContinued() {
	if len(r) > 0 && r[len(r)-1].mark == 0 {
		r[len(r)-1].mark = continued
	}
}

// rewrapped returns the grid with its lines broken at a new width, which may give it more rows or fewer, and where row y
// now is. The line that y is in stays as it was, because a shell redraws that itself.
func (g grid) rewrapped(cols, y int) (next grid, newY int) {
	for start := 0; start < len(g); {
		end := start + 1
		for end < len(g) && g[end-1].continues() {
			end++
		}
		if start <= y && y < end {
			newY = len(next) + y - start
			next = append(next, g[start:end]...)
		} else {
			next = append(next, g[start:end].joined().broken(cols)...)
		}
		start = end
	}
	return next, newY
}

// joined returns the rows of one line as a single row, with no blanks at its end.
func (g grid) joined() row {
	line := slices.Concat(g...)
	for x := range line {
		line[x].mark = max(line[x].mark, 0)
	}
	for len(line) > 0 && line[len(line)-1].char >= 0 && line[len(line)-1].char <= ' ' {
		line = line[:len(line)-1]
	}
	return line
}

// broken returns a line as rows of at most cols cells.
func (r row) broken(cols int) (rows grid) {
	for len(r) > cols {
		n := cols
		if r[n].char == rightHalf && n > 1 {
			n--
		}
		first := r.cut(n)[:n:n]
		first.setContinued()
		rows = append(rows, first)
		r = r[n:]
	}
	return append(rows, r)
}
