package wire

import "time"

// Activity says when the user's code last ran in a sandbox. A change to a file that came later is the host's.
type Activity struct {
	// QuietSince is a time since which no process has run, apart from shells that wait for their command.
	QuietSince time.Time
	// Now is the init's clock, which under an emulated kernel is not the host's.
	Now time.Time
	// Alive says that processes exist which could run at any moment.
	Alive bool
}

// Dismissal is the Script that ends a waiting shell which has been given no command.
const Dismissal = "exit"

// Will tells the init what to leave behind if the server dies: once every command has been killed, it writes a Testament
// at Path. The next server learns from that which changes came after the sandbox had ended.
type Will struct {
	Path string
	// Token shows that the init wrote the file, since commands can write in its directory too.
	Token string
	// Covered are protected files, which the init checks for their mounts.
	Covered []string
}

// Testament is the content of the file that a Will asks for.
type Testament struct {
	Token string
	// Ended is a time by which every command had ended.
	Ended time.Time
	// Intact are those of Will.Covered that still had their mounts.
	Intact []string
}
