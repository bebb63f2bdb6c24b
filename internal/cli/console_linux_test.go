package cli

import (
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

func TestOutputNeverShowsOnATerminalThatStillEchoes(t *testing.T) {
	for _, keyboard := range []bool{true, false} {
		master, slave, err := pty.Open()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = master.Close(), slave.Close() })
		c := &console{keyboard: keyboard, display: int(slave.Fd())}
		echoesAfterOutput := func() bool {
			if _, err := (heldWriter{console: c, file: slave, isTerminal: true}).Write([]byte("password?")); err != nil {
				t.Fatal(err)
			}
			modes, err := unix.IoctlGetTermios(c.display, unix.TCGETS)
			if err != nil {
				t.Fatal(err)
			}
			return modes.Lflag&unix.ECHO != 0
		}
		if echoes := echoesAfterOutput(); echoes == keyboard {
			t.Errorf("the command has the keyboard: %v; the terminal echoes: %v", keyboard, echoes)
		}
		if c.close(); !echoesAfterOutput() {
			t.Errorf("the command had the keyboard: %v; the terminal was left without echo", keyboard)
		}
		c = &console{keyboard: keyboard, display: c.display}
		if c.close(); !echoesAfterOutput() {
			t.Error("a first output after the end turned the echo off")
		}
	}
}
