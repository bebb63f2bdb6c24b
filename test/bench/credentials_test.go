package bench

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func BenchmarkCredential(b *testing.B) {
	block := make([]byte, 1<<20)
	site := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(512*len(block)))
		for range 512 {
			_, _ = w.Write(block)
		}
	}))
	site.EnableHTTP2 = true
	site.StartTLS()
	defer site.Close()
	f := repository(b, 0)
	root := f.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: site.Certificate().Raw})))
	f.Env = append(f.Env, "SSL_CERT_FILE="+root, "CURL_CA_BUNDLE="+root, "TOKEN=dummy-token-0123456789abcdefghijklmnop")
	host := site.Listener.Addr().String()
	with, without := f.Serve("--credential", host+"=TOKEN"), f.Serve("--allow-host", host)
	for _, protocol := range []string{"http1.1", "http2"} {
		curl := `curl -sf --noproxy '' -o /dev/null -H "Authorization: Bearer $TOKEN" --` + protocol + " " + site.URL
		m := medians(5, 1, execute(with, b, curl), execute(without, b, curl))
		ratio(b, "512 MiB of "+protocol+" with a credential, against a tunnel", m[0], m[1], 1.5)
	}
}
