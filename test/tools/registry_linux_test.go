//go:build tools

package tools

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing/fstest"
	"time"
)

// registry serves two packages, alpha and beta, to Go, npm, Cargo and pip, and the files of a folder to anyone.
type registry struct {
	*httptest.Server
	url   string
	allow []string // the flags that let a sandbox reach it
	files string
}

func (m *machine) registry(scheme string) *registry {
	r := &registry{Server: httptest.NewUnstartedServer(nil), files: m.Outside}
	_, port, _ := net.SplitHostPort(r.Listener.Addr().String())
	r.url = scheme + "://mock.test:" + port
	r.allow = []string{"--allow-host", "mock.test:" + port, "--allow-host", "127.0.0.1"}
	content := map[string]string{"/hello": "hello from the mock\n", "/cargo/config.json": fmt.Sprintf(`{"dl": "%s/crates"}`, r.url)}
	for _, name := range []string{"alpha", "beta"} {
		for path, text := range m.packages(name, r.url) {
			content[strings.ReplaceAll(path, "NAME", name)] = text
		}
	}
	r.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if text, ok := content[request.URL.Path]; ok {
			w.Header().Set("Content-Type", "text/html")
			_, _ = io.WriteString(w, text)
			return
		}
		http.FileServer(http.Dir(r.files)).ServeHTTP(w, request)
	})
	if m.t.Cleanup(r.Close); scheme == "https" {
		r.TLS = &tls.Config{Certificates: []tls.Certificate{m.certificate()}}
		r.StartTLS()
	} else {
		r.Start()
	}
	return r
}

// packages returns, by URL path, a package that gives its own name in each language.
func (m *machine) packages(name, url string) map[string]string {
	module := "module mock.test/" + name + "\n"
	tarball := m.tarball("package/", map[string]string{
		"package.json": fmt.Sprintf(`{"name": %q, "version": "1.0.0"}`, name), "index.js": fmt.Sprintf("module.exports = %q", name)})
	integrity := sha512.Sum512([]byte(tarball))
	crate := m.tarball(name+"-1.0.0/", map[string]string{
		"Cargo.toml": fmt.Sprintf("[package]\nname = %q\nversion = '1.0.0'\n", name), "src/lib.rs": fmt.Sprintf("pub const NAME: &str = %q;", name)})
	info := name + "-1.0.0.dist-info/"
	return map[string]string{
		"/go/mock.test/NAME/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
		"/go/mock.test/NAME/@v/v1.0.0.mod":  module,
		"/go/mock.test/NAME/@v/v1.0.0.zip": m.zip("mock.test/"+name+"@v1.0.0/", map[string]string{
			"go.mod": module, "name.go": fmt.Sprintf("package %s\nconst Name = %[1]q\n", name)}),
		"/npm/NAME": fmt.Sprintf(`{"name": %q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": %[1]q, "version": "1.0.0",
			"dist": {"tarball": "%s/npm/%[1]s.tgz", "integrity": "sha512-%[3]s"}}}}`, name, url, base64.StdEncoding.EncodeToString(integrity[:])),
		"/npm/NAME.tgz": tarball,
		"/cargo/" + name[:2] + "/" + name[2:4] + "/NAME": fmt.Sprintf(`{"name": %q, "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x"}`,
			name, sha256.Sum256([]byte(crate))),
		"/crates/NAME/1.0.0/download": crate,
		"/simple/NAME/":               fmt.Sprintf(`<!DOCTYPE html><a href="/%s-1.0.0-py3-none-any.whl">wheel</a>`, name),
		"/NAME-1.0.0-py3-none-any.whl": m.zip("", map[string]string{name + ".py": fmt.Sprintf("NAME = %q", name), info + "RECORD": "",
			info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0.0\n", info + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}),
	}
}

func (m *machine) tarball(prefix string, files map[string]string) string {
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[prefix+name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644, ModTime: time.Unix(1e9, 0)}
		for dir := prefix + name; strings.Contains(dir, "/"); {
			dir = dir[:strings.LastIndex(dir, "/")]
			tree[dir] = &fstest.MapFile{Mode: 0o755 | fs.ModeDir, ModTime: time.Unix(1e9, 0)}
		}
	}
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	m.Must(errors.Join(archive.AddFS(tree), archive.Close(), compressed.Close()))
	return out.String()
}

func (m *machine) zip(prefix string, files map[string]string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		w, err := archive.Create(prefix + name)
		m.Must(err)
		_, _ = io.WriteString(w, files[name])
	}
	m.Must(archive.Close())
	return out.String()
}

// certificate makes one for mock.test, and trusts it as a user behind a company's proxy does: by variables that name a
// file in the home directory.
func (m *machine) certificate() tls.Certificate {
	certificate, file := m.Certificate("mock.test")
	for name := range strings.FieldsSeq("SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT CARGO_HTTP_CAINFO") {
		m.Env = append(m.Env, name+"="+file)
	}
	return certificate
}

// configure points the home's package managers at the registry, as a user with a mirror does.
func (m *machine) configure(r *registry) {
	m.Env = append(m.Env, "GOPROXY="+r.url+"/go")
	trust := "" // a cafile in the system's npmrc would outrank the variable
	if r.TLS != nil {
		trust = "cafile=" + m.Home + "/certs/ca.pem\n"
	}
	m.files(map[string]string{
		m.Home + "/.npmrc":               trust + "registry=" + r.url + "/npm/\naudit=false\nfund=false\nupdate-notifier=false\n",
		m.Home + "/.config/pip/pip.conf": "[global]\nindex-url = " + r.url + "/simple\ndisable-pip-version-check = true\n",
		m.Home + "/.cargo/config.toml":   "[source.crates-io]\nreplace-with = 'mock'\n[source.mock]\nregistry = 'sparse+" + r.url + "/cargo/'\n",
	})
}
