package container

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// keeperArg, as the only argument, makes the binary run as a container's keeper.
const keeperArg = "__container"

// orderFD is where the keeper finds its order.
const orderFD = wire.StdinFD + 1

// order is what the server tells the keeper.
type order struct {
	Runtime ociRuntime
	Config  wire.Config
	Image   string // the unpacked root, or empty
}

// Like the init, the keeper starts before main, so that any binary which imports this package can be one.
func init() {
	if len(os.Args) == 2 && os.Args[1] == keeperArg {
		if err := keep(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// keep returns when the container has ended. Its stdin and stdout are the protocol's, which it hands to the init.
func keep() error {
	if os.Getpid() != 1 { // it would cover the /run of whoever typed this
		return errors.New(keeperArg + " is for Bulkhead's own use; run `bulkhead run --backend container`")
	}
	go exitWithServer()
	var o order
	file := os.NewFile(orderFD, "order")
	if err := errors.Join(json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&o), file.Close()); err != nil {
		return err
	}
	if err := prepare(o); err != nil {
		return answerForInit(err)
	}
	// runsc names an abstract socket after the container, so the name must be new.
	cmd := exec.Command(o.Runtime.Path, append(o.Runtime.arguments(o.Config), "bulkhead-"+rand.Text())...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if o.Config.Stdin {
		cmd.ExtraFiles = []*os.File{os.NewFile(wire.StdinFD, "stdin")}
	}
	err := cmd.Run()
	for _, f := range cmd.ExtraFiles {
		_ = f.Close() // so that whoever writes there sees the command leave
	}
	for err == nil || errors.Is(err, unix.EINTR) {
		_, err = unix.Wait4(-1, nil, 0, nil)
	}
	if errors.Is(err, unix.ECHILD) {
		return nil
	}
	return err
}

// exitWithServer ends the keeper, and with it its whole process namespace, once the server has closed the stream or
// died. That holds even while the runtime is starting, or stuck.
func exitWithServer() {
	hangUp := []unix.PollFd{{Fd: 0}}
	for hangUp[0].Revents == 0 {
		_, _ = unix.Poll(hangUp, -1) // a signal interrupts it
	}
	os.Exit(0)
}

// answerForInit fails the server's first call, so that the failure keeps its code.
func answerForInit(cause error) error {
	failure := wire.Failure{Message: cause.Error()}
	if coded, ok := errors.AsType[*wire.Failure](cause); ok {
		failure.Code = coded.Code
	} else if errors.Is(cause, errNoMounts) {
		failure.Code = wire.NoMounts
	}
	conn := wire.NewConn(os.Stdin, os.Stdout)
	call, err := conn.Receive()
	if err != nil {
		return err
	}
	return conn.SendJSON(wire.Failed, call.ID, failure)
}
