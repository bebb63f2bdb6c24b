package broker

import (
	"golang.org/x/sys/unix"
)

// The calls that make, remove and rename the entries of directories. Landlock refuses them all in a guarded tree, so
// it is always safe to let one through.

// findEntry gives the reply to make if there is no place.
func (b *broker) findEntry(c *call, t target) (p place, instead reply, found bool) {
	text, err := c.text(t)
	if err != nil {
		return place{}, proceed(), false
	}
	p, err = b.locateEntry(c, t, text)
	return p, outcome(err), err == nil
}

// create answers a call that makes a new entry.
func (b *broker) create(c *call, t target, makeEntry func(dir int, name string) error) reply {
	p, instead, found := b.findEntry(c, t)
	if !found {
		return instead
	}
	defer p.close()
	granted := b.view.access(p.path)
	switch {
	case !granted.canWrite():
		return outcome(cannotCreate(p, granted))
	case granted == native && !p.diverted:
		return proceed()
	}
	return outcome(b.withUmask(c, func() error { return makeEntry(p.dir, p.entry()) }))
}

func cannotCreate(p place, granted access) error {
	if _, err := p.stat(); err == nil {
		return unix.EEXIST
	}
	return cannotChange(granted)
}

// cannotChange is what a mount says for a protected path, and what Landlock says for any other.
func cannotChange(granted access) error {
	if granted == protected {
		return unix.EROFS
	}
	return unix.EACCES
}

func (b *broker) mkdir(c *call, t target, mode uint64) reply {
	return b.create(c, t, func(dir int, name string) error { return unix.Mkdirat(dir, name, uint32(mode)) })
}

func (b *broker) mknod(c *call, t target, mode, device uint64) reply {
	return b.create(c, t, func(dir int, name string) error { return unix.Mknodat(dir, name, uint32(mode), int(uint32(device))) })
}

func (b *broker) symlink(c *call, textAddress uint64, t target) reply {
	text, err := c.readString(textAddress)
	if err != nil {
		return proceed()
	}
	if len(text) > 0 && text[0] == '/' && b.view.mayDivert(text) {
		b.view.privateLinked.Store(true)
	}
	return b.create(c, t, func(dir int, name string) error { return unix.Symlinkat(text, dir, name) })
}

// checkRemoval returns why an entry must stay, if it must.
func (b *broker) checkRemoval(p place, granted access) error {
	switch {
	case granted >= protected && b.view.fixed(p.path):
		return unix.EBUSY
	case granted.canWrite():
		return nil
	}
	if _, err := p.stat(); err != nil {
		return err
	}
	return cannotChange(granted)
}

func (b *broker) unlink(c *call, t target, flags int) reply {
	p, instead, found := b.findEntry(c, t)
	if !found {
		return instead
	}
	defer p.close()
	granted := b.view.access(p.path)
	if err := b.checkRemoval(p, granted); err != nil {
		return outcome(err)
	}
	if granted == native && !p.diverted {
		return proceed()
	}
	return outcome(unix.Unlinkat(p.dir, p.entry(), flags))
}

func (b *broker) rename(c *call, from, to target, flags uint64) reply {
	source, instead, found := b.findEntry(c, from)
	if !found {
		return instead
	}
	defer source.close()
	destination, instead, found := b.findEntry(c, to)
	if !found {
		return instead
	}
	defer destination.close()

	atSource, atDestination := b.view.access(source.path), b.view.access(destination.path)
	if err := b.checkRemoval(source, atSource); err != nil {
		return outcome(err)
	}
	switch {
	case b.view.fixed(destination.path):
		return outcome(unix.EBUSY)
	case !atDestination.canWrite():
		return outcome(cannotChange(atDestination))
	case atSource == native && atDestination == native && !source.diverted && !destination.diverted:
		return proceed()
	}
	return outcome(unix.Renameat2(source.dir, source.entry(), destination.dir, destination.entry(), uint(uint32(flags))))
}

func (b *broker) link(c *call, from, to target, flags int) reply {
	if flags&^(unix.AT_SYMLINK_FOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return outcome(unix.EINVAL)
	}
	if from = from.with(flags); flags&unix.AT_SYMLINK_FOLLOW == 0 {
		from = from.noFollow()
	}
	file, path, err := b.findFile(c, from)
	if err != nil {
		return outcome(err)
	}
	defer unix.Close(file)
	p, instead, found := b.findEntry(c, to)
	if !found {
		return instead
	}
	defer p.close()
	if granted := b.view.access(p.path); !granted.canWrite() {
		return outcome(cannotCreate(p, granted))
	}
	// A second name would get round the first one's protection, and a cache's links would dangle in the workspace. Mounts
	// say EXDEV, at which tools make a copy.
	if !b.view.access(path).canWrite() || b.view.inGuarded(path) != b.view.inGuarded(p.path) {
		return outcome(unix.EXDEV)
	}
	return outcome(unix.Linkat(unix.AT_FDCWD, ownPath(file), p.dir, p.entry(), unix.AT_SYMLINK_FOLLOW))
}
