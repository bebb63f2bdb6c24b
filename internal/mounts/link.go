package mounts

// LinkSuffix names the symbolic link that a live sandbox's init mounts for a cover of the kind Link. Only a link that exists
// can be mounted, so whoever asks for the cover first makes one, whose text is Source, at Source + LinkSuffix.
const LinkSuffix = ".link"
