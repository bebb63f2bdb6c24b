//go:build linux

package bench

import (
	"strconv"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// brokered returns a fixture on which Bulkhead finds that user namespaces are refused.
func brokered(b *testing.B) *harness.Fixture {
	f := repository(b, 0)
	f.Withhold("userns")
	return f
}

// loopbackCopy sends 2 GiB from one thread to another over TCP.
const loopbackCopy = `python3 -c '
import socket, threading
server = socket.create_server(("127.0.0.1", 0))
def send():
    with socket.create_connection(server.getsockname()) as out:
        for _ in range(2048): out.sendall(bytes(1 << 20))
threading.Thread(target=send).start()
peer, space = server.accept()[0], bytearray(1 << 20)
while peer.recv_into(space): pass'`

func BenchmarkWithoutNamespaces(b *testing.B) {
	f := brokered(b)
	c := f.Serve()
	without, with := execute(c, b, "true"), execute(repository(b, 0).Serve(), b, "true")
	m := medians(10, 50, without, with)
	ratio(b, "no namespaces: warm exec, back to back, against one with them", m[0], m[1], 1.1)
	m = mediansOf(10, 10, paused(without), paused(with))
	ratio(b, "no namespaces: warm exec, 10 ms apart, against one with them", m[0], m[1], 1.1)
	m = medians(5, 1, execute(c, b, loopbackCopy), program(f, "bash", "-c", loopbackCopy))
	ratio(b, "no namespaces: 2 GiB over loopback, against unconfined", m[0], m[1], 1.1)

	control := repository(b, 0)
	control.Withhold("") // so that both pay for the launcher
	m = medians(10, 3, cold(f, "--", "true"), cold(control, "--", "true"))
	ratio(b, "no namespaces: cold run, against one with them", m[0], m[1], none)

	f = repository(b, 10_000)
	f.Withhold("userns")
	const openAll = "cat src/*/*"
	m = medians(5, 1, execute(f.Serve(), b, openAll), program(f, "bash", "-c", openAll))
	ratio(b, "no namespaces: opening 10,000 empty files, against unconfined", m[0], m[1], none)
}

// interrupted makes calls that never fail with EINTR on the host, under a signal every millisecond whose handler lacks
// SA_RESTART. It prints how many calls in a million did fail so.
const interrupted = `#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static long calls, failed;
static void handle(int signal) {}
static int count(int result) { calls++; failed += result < 0 && errno == EINTR; return result; }
int main(void) {
	struct stat st;
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle}, 0);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
	while (calls < 200000) {
		close(count(open("file", O_CREAT | O_WRONLY, 0600)));
		count(stat("file", &st));
		count(chmod("file", 0644));
		count(unlink("file"));
	}
	printf("%ld\n", failed * 1000000 / calls);
}
`

func BenchmarkInterruptedCalls(b *testing.B) {
	f := brokered(b)
	f.Write("interrupted.c", interrupted)
	onHost := strings.TrimSpace(f.Shell("cc -o interrupted interrupted.c; ./interrupted"))
	inside, err := strconv.ParseFloat(strings.TrimSpace(f.Succeed("run", "--", "./interrupted")), 64)
	f.Must(err)
	report(b, "no namespaces: calls that a signal each millisecond fails", "", onHost, inside, "in a million", none)
}
