package changes

import (
	"bufio"
	"errors"
	"io"
)

// WriteFilePatch writes the patch of one file or link. Unlike WritePatch it shows git's own files too, for a person to read.
func WriteFilePatch(w io.Writer, path string, before, after Version) error {
	oldData, err1 := before.Read()
	newData, err2 := after.Read()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	oldStamp, newStamp := stamp{Mode: before.Mode}, stamp{Mode: after.Mode}
	from, to := blob{gitMode(oldStamp), oldData}, blob{gitMode(newStamp), newData}
	out := bufio.NewWriter(w)
	if oldStamp.format() == newStamp.format() {
		return errors.Join(writePatch(out, path, from, to), out.Flush())
	}
	return errors.Join(writePatch(out, path, from, blob{}), writePatch(out, path, blob{}, to), out.Flush())
}
