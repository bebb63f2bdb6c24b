package undo

import (
	"encoding/binary"
	"hash/crc32"
)

// The index and the history are sequences of frames: a length, a checksum of what follows, a kind and a payload.
const frameHeader = 4 + 4 + 1

// The kinds of frame.
const (
	wholeIndex = 'I' // a ledger, and every node
	indexEdits = 'E' // a ledger, and the paths that have new entries
	stepFrame  = 'S' // a step's number and its changes
	jobFrame   = 'J' // a job's record, as JSON
)

func startFrame(kind byte, capacity int) []byte {
	frame := make([]byte, frameHeader, frameHeader+capacity)
	frame[frameHeader-1] = kind
	return frame
}

func finishFrame(frame []byte) []byte {
	binary.LittleEndian.PutUint32(frame, uint32(len(frame)-frameHeader))
	binary.LittleEndian.PutUint32(frame[4:], crc32.ChecksumIEEE(frame[frameHeader-1:]))
	return frame
}

// frameSize returns the length of the whole frame that starts with header.
func frameSize(header []byte) int64 { return frameHeader + int64(binary.LittleEndian.Uint32(header)) }

// cutFrame takes the first frame off data. It is not ok for one that is torn or damaged.
func cutFrame(data []byte) (kind byte, payload, rest []byte, ok bool) {
	if len(data) < frameHeader || frameSize(data) > int64(len(data)) {
		return 0, nil, data, false
	}
	end := frameSize(data)
	if crc32.ChecksumIEEE(data[frameHeader-1:end]) != binary.LittleEndian.Uint32(data[4:]) {
		return 0, nil, data, false
	}
	return data[frameHeader-1], data[frameHeader:end], data[end:], true
}
