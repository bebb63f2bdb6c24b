package egress

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"bulkhead/internal/credentials"
	"bulkhead/internal/mask"
)

// This file keeps a value that a server repeats from reaching the sandbox.

// askForReadableReply changes a request so that its reply comes in a form that can be masked.
func askForReadableReply(header http.Header) {
	// A range of a compressed body could not be decoded by itself.
	if strings.Contains(header.Get("Accept-Encoding"), "gzip") && header.Get("Range") == "" {
		header.Set("Accept-Encoding", "gzip")
	} else {
		header.Set("Accept-Encoding", "identity")
	}
	header.Del("Sec-Websocket-Extensions") // which would compress the messages
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		header.Del("Upgrade")
		header.Del("Connection")
	}
}

// maskResponse masks a response's body, decoded if need be. maskedWriter sees to the header, other than that of an upgrade.
func maskResponse(response *http.Response, store *credentials.Store) (*http.Response, error) {
	body := response.Body
	masked := &maskedBody{from: body, Closer: body, store: store, stream: mask.Stream{SameLength: true}}
	if socket, ok := body.(io.Writer); ok && response.StatusCode == http.StatusSwitchingProtocols {
		maskHeader(response.Header, store.Echoes())
		response.Body = struct {
			io.ReadCloser
			io.Writer
		}{masked, socket}
		return response, nil
	}
	encoding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ","))
	hasBody := response.ContentLength != 0 && response.Request.Method != http.MethodHead && response.StatusCode != http.StatusNotModified
	// What is compressed unasked is a stored file, which the client will save or check as it is.
	unasked := response.Request.Header.Get("Accept-Encoding") != "gzip"
	if hasBody && unasked && (encoding == "gzip" || encoding == "x-gzip") {
		masked.from = newCheckedGzip(body, store)
	} else if hasBody && encoding != "" && encoding != "identity" {
		var err error
		if masked.from, err = decoder(encoding, body); err != nil {
			body.Close()
			return nil, err
		}
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
		response.ContentLength = -1
	}
	response.Body = masked
	return response, nil
}

func decoder(encoding string, body io.Reader) (io.Reader, error) {
	switch encoding {
	case "gzip", "x-gzip":
		return gzip.NewReader(body)
	case "deflate":
		return zlib.NewReader(body)
	}
	return nil, fmt.Errorf("the reply has the encoding %q, which was not asked for and cannot be checked for the credential", encoding)
}

// maskedBody keeps the length of what it reads, which a header or a frame may have stated.
type maskedBody struct {
	io.Closer
	from   io.Reader
	store  *credentials.Store
	stream mask.Stream
	ready  []byte
	err    error // from's, to be returned after ready
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.from.Read(p)
		b.stream.Set = b.store.Echoes()
		// If this lies in p it is no longer than p, so none of it is left for a later call.
		b.ready = b.stream.Next(p[:n])
		if errors.Is(b.err, io.EOF) { // the start of a value in a reply that was cut short is never shown
			b.ready = append(bytes.Clone(b.ready), b.stream.Flush()...)
		}
	}
	n := copy(p, b.ready)
	if b.ready = b.ready[n:]; len(b.ready) > 0 {
		return n, nil
	}
	return n, b.err
}

// maskedWriter masks each header that is written, those of interim responses included.
type maskedWriter struct {
	http.ResponseWriter
	store *credentials.Store
}

func (w *maskedWriter) WriteHeader(status int) {
	w.maskHeader()
	if _, stated := w.Header()["Content-Type"]; !stated {
		w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *maskedWriter) maskHeader() { maskHeader(w.Header(), w.store.Echoes()) }

// Unwrap lets http.ResponseController flush and hijack.
func (w *maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func maskHeader(header http.Header, echoes *mask.Set) {
	secrets := echoes.Values()
	for name, values := range header {
		for i, value := range values {
			values[i], _ = echoes.Text(value)
		}
		// A name has lost its case by now.
		holds := func(secret string) bool { return strings.Contains(strings.ToLower(name), strings.ToLower(secret)) }
		if slices.ContainsFunc(secrets, holds) {
			delete(header, name)
		}
	}
}
