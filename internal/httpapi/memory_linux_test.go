package httpapi_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/budget"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// The kernel kills the worker at memoryCap, and its resident memory must stay below maxResidentBytes.
const memoryCap, maxResidentBytes = 4 * budget.Size, 2*budget.Size + 32<<20

// cappedWorker is a worker process with a limit on its memory.
type cappedWorker struct{ *fixture.Process }

func TestStaysWithinItsMemoryBudget(t *testing.T) {
	r := fixture.New(t, fixture.Options{
		Schema: `CREATE TABLE files (id INT PRIMARY KEY, body LONGTEXT);
SET sql_log_bin = 0;
INSERT INTO files VALUES (1, 'small'), (2, REPEAT('x', 1000000)), (3, REPEAT('x', 50000000));
SET sql_log_bin = 1`,
		MySQLYAML: "  query_timeout: 1m",
		Config: `
caches:
  json: {key: "json:{id}", table: files, store: json, columns: all, second_pass: 0s}
  hash: {key: "hash:{id}", table: files, store: hash, columns: all, second_pass: 0s}
  zstd: {key: "zstd:{id}", table: files, store: json, columns: all, second_pass: 0s, compress: zstd}`,
	})
	w := cappedWorker{r.SpawnWorker()}
	r.WaitUntilApplied()
	if !hasRaceDetector() {
		limit := syscall.Rlimit{Cur: memoryCap, Max: memoryCap}
		_, _, errno := syscall.RawSyscall6(syscall.SYS_PRLIMIT64, uintptr(w.PID()), syscall.RLIMIT_DATA, uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
		require.Zero(t, errno)
	}

	t.Run("batches that nobody reads", func(t *testing.T) {
		body := `{"keys":[` + strings.Repeat(`{"id":2},`, 59) + `{"id":2}]}`
		w.waitUntilServed(t, "POST", "json/batch", body, 60_000_000)
		request := fmt.Sprintf("POST /v1/caches/json/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		requireSomeRefused(t, w.openConnections(t, 60, request))
		w.requireHealthy(t)
		w.waitUntilServed(t, "POST", "json/batch", body, 60_000_000) // with those connections still open
	})
	for _, name := range []string{"json", "hash", "zstd"} {
		for _, state := range []string{"uncached", "cached"} {
			t.Run("one large value/"+name+"/"+state, func(t *testing.T) {
				connections := w.openConnections(t, 32, "GET /v1/caches/"+name+"?id=3 HTTP/1.1\r\nHost: localhost\r\n\r\n")
				requireSomeRefused(t, connections)
				w.requireHealthy(t)
				for _, conn := range connections {
					conn.Close()
				}
				w.waitUntilServed(t, "GET", name+"?id=3", "", 50_000_000)
			})
		}
	}
	t.Run("unfinished bodies", func(t *testing.T) {
		header := "POST /v1/caches/json/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1048576\r\n\r\n"
		w.openConnections(t, 500, header+strings.Repeat(" ", 1<<20-1))
		w.requireHealthy(t)
		requireSomeRefused(t, w.openConnections(t, 250, header)[249:]) // without waiting for the body
	})
	t.Run("unfinished headers", func(t *testing.T) {
		connections := w.openConnections(t, 2500, "GET /healthz HTTP/1.1\r\nPadding: "+strings.Repeat("x", 60<<10))
		require.NoError(t, connections[0].SetReadDeadline(time.Now().Add(10*time.Second))) // before the server's own timeout
		_, err := connections[0].Read(make([]byte, 1))
		require.Error(t, err)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the oldest connection is closed")
		w.requireHealthy(t)
	})
	t.Run("a batch that can never fit", func(t *testing.T) {
		testenv.WaitUntil(t, "413", func() bool {
			return sendRequest(t, "POST", w.URL+"/v1/caches/json/batch", `{"keys":[{"id":3},{"id":3},{"id":3},{"id":3},{"id":3}]}`).status == http.StatusRequestEntityTooLarge
		})
	})
}

// The race detector's shadow memory is several times the heap.
func hasRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// openConnections sends request on each of count connections, which stay open until the test ends.
func (w cappedWorker) openConnections(t *testing.T, count int, request string) (connections []net.Conn) {
	for range count {
		conn, err := net.Dial("tcp", strings.TrimPrefix(w.URL, "http://"))
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, _ = io.WriteString(conn, request) // the worker may have refused it already
		connections = append(connections, conn)
	}
	return connections
}

// requireSomeRefused reads the headers of each response, and no value.
func requireSomeRefused(t *testing.T, connections []net.Conn) {
	t.Helper()
	refusalCount := 0
	for _, conn := range connections {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err)
		if response.StatusCode != http.StatusOK {
			require.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
			require.Equal(t, "1", response.Header.Get("Retry-After"))
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			refusalCount += strings.Count(string(body), `"code":"overloaded"`)
		}
	}
	require.Positive(t, refusalCount)
}

func (w cappedWorker) waitUntilServed(t *testing.T, method, path, body string, minResponseBytes int) {
	t.Helper()
	testenv.WaitUntil(t, path+" to be served", func() bool {
		return len(sendRequest(t, method, w.URL+"/v1/caches/"+path, body).body) > minResponseBytes
	})
}

func (w cappedWorker) requireHealthy(t *testing.T) {
	t.Helper()
	for _, path := range []string{"/healthz", "/readyz", "/metrics", "/v1/caches/json?id=1"} {
		http.DefaultClient.CloseIdleConnections()
		require.Equal(t, http.StatusOK, sendRequest(t, "GET", w.URL+path, "").status, path)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.PID()))
	require.NoError(t, err)
	_, field, _ := strings.Cut(string(status), "VmHWM:")
	var peakKiB int
	_, err = fmt.Sscan(field, &peakKiB)
	require.NoError(t, err)
	t.Logf("peak resident memory: %d MiB", peakKiB>>10)
	if !hasRaceDetector() {
		require.Less(t, peakKiB<<10, maxResidentBytes)
	}
}
