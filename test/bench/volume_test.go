package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"time"

	"bulkhead/test/harness"
)

func BenchmarkMemory(b *testing.B) {
	c := repository(b, 0).Serve()
	pid := c.Cmd.Process.Pid
	for range 2 { // the second command brings back those of the binary's pages that a command needs
		execute(c, b, "true")()
		time.Sleep(time.Second)
	}
	report(b, "idle server with its sandbox, shared pages once (PSS)", "", "", resident(pid, "Pss"), "MiB", 35)
	report(b, "the same, as the sum of each process's RSS", "", "", resident(pid, "Rss"), "MiB", 35)
	execute(c, b, "yes 'a line of a long log' | head -c 2G")()
	report(b, "the server's peak while a command prints 2 GiB", "", "", float64(harness.Figure(pid, "status", "VmHWM"))/1024, "MiB", 64)
	for range 50 {
		if r := c.Call("exec", harness.Args{"command": "bash --norc", "pty": true}); r.Get("waiting_for_input") != true {
			b.Fatal(r.Text)
		}
	}
	report(b, "50 terminals, their shells included (PSS)", "", "", resident(pid, "Pss"), "MiB", 150)
}

func BenchmarkCapture(b *testing.B) {
	f := repository(b, 0)
	const flood = "yes 'a line of a long log' | head -c 512M"
	m := medians(3, 1, execute(f.Serve(), b, flood), program(f, "bash", "-c", flood+" | cat >/dev/null"))
	ratio(b, "capturing 512 MiB, against a plain pipe", m[0], m[1], 3)
}

func BenchmarkProxy(b *testing.B) {
	const crowd = 500
	var arrived sync.WaitGroup
	arrived.Add(crowd)
	block := make([]byte, 1<<20)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/together" {
			arrived.Done()
			arrived.Wait()
			return
		}
		w.Header().Set("Content-Length", fmt.Sprint(512*len(block)))
		for range 512 {
			_, _ = w.Write(block)
		}
	}))
	defer site.Close()
	f := repository(b, 0)
	c := f.Serve("--allow-host", site.Listener.Addr().String())
	const curl = "curl -sf --noproxy '' -o /dev/null "
	m := medians(11, 1, execute(c, b, curl+"--proxytunnel "+site.URL), execute(c, b, curl+site.URL), program(f, "sh", "-c", curl+site.URL))
	ratio(b, "512 MiB through a proxy tunnel, against direct", m[0], m[2], 1.5)
	ratio(b, "512 MiB of proxied HTTP, against direct", m[1], m[2], 1.5)

	before := c.Held()
	half := curl + fmt.Sprintf("-Z --parallel-immediate --parallel-max %[1]d '%s/together?[1-%[1]d]'", crowd/2, site.URL)
	execute(c, b, half+" & "+half+" && wait $!")()
	time.Sleep(2 * time.Second)
	after := c.Held()
	report(b, "left behind by 500 connections at once", "", "", float64(max(0, after.Descriptors-before.Descriptors)), "descriptors", 0)
	report(b, "left behind by 500 connections at once", "", "", float64(max(0, after.Goroutines-before.Goroutines)), "goroutines", 0)
}

// BenchmarkBuild compiles a program and the part of Go's library that it imports, from an empty cache each time.
func BenchmarkBuild(b *testing.B) {
	const build = "rm -rf .cache hello; GOCACHE=$PWD/.cache GOPROXY=off CGO_ENABLED=0 go build"
	with, without := repository(b, 0), brokered(b)
	for _, f := range []*harness.Fixture{with, without} {
		f.Write(".gitignore", "/.cache\n/hello\n")
		f.Write("go.mod", "module hello\n")
		f.Write("main.go", "package main\n\nimport \"fmt\"\n\nfunc main() { fmt.Println() }\n")
		f.Env = append(f.Env, "PATH="+os.Getenv("PATH"))
	}
	m := medians(5, 1, program(with, "bash", "-c", build), cold(with, "-c", build), cold(without, "-c", build))
	ratio(b, "a Go build from an empty cache, against unconfined", m[1], m[0], 1.03)
	ratio(b, "the same with no namespaces", m[2], m[0], none)
}
