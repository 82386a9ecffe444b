// Usage: crashes URL CA_FILE ITEMS. Plays the client of crash_scenario.py.
package main

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(os.Args[2])))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	client := &http.Client{Transport: transport}
	get := func(target string) []byte { return must(io.ReadAll(must(client.Get(os.Args[1] + target)).Body)) }

	get("/page")
	items := must(strconv.Atoi(os.Args[3]))
	sum, status, good := make(chan [32]byte), make(chan int), make(chan bool)
	go func() { sum <- sha256.Sum256(get("/file")) }()
	go func() {
		status <- must(client.Post(os.Args[1]+"/order", "text/plain", strings.NewReader("one"))).StatusCode
	}()
	for n := 0; n < items; n++ {
		go func(number string) {
			body := get("/item?" + number)
			get("/seen?" + number)
			good <- string(body) == number
		}(strconv.Itoa(n))
	}
	count := 0
	for n := 0; n < items; n++ {
		if <-good {
			count++
		}
	}
	get(fmt.Sprintf("/result?%x,%d,%d", <-sum, count, <-status))
}
