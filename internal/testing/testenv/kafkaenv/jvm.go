package kafkaenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// defaultJVMFlags select a small heap and a fast startup, at the cost of peak throughput.
var defaultJVMFlags = []string{"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}

// watchdogScript execs its arguments. A background subshell kills that program if file descriptor 3
// closes before a line is sent, which happens whenever this process dies.
const watchdogScript = `(read -r _ <&3 || kill -9 $$) & exec "$@" 3<&-`

// jvm runs Java programs, one at a time, in a temporary directory.
type jvm struct {
	dir, jars string
	flags     []string

	process *os.Process
	exited  chan struct{}
}

func newJVM(jars func() (string, error), flags []string) (*jvm, error) {
	j := &jvm{flags: flags}
	if flags == nil {
		j.flags = defaultJVMFlags
	}
	var err error
	if j.jars, err = jars(); err != nil {
		return nil, err
	}
	j.dir, err = os.MkdirTemp("", "freshet-kafka-")
	return j, err
}

func (j *jvm) path(name string) string { return filepath.Join(j.dir, name) }

// writeProperties merges sets into the Java properties file name. Later sets override earlier ones.
func (j *jvm) writeProperties(name string, sets ...map[string]string) error {
	var text []byte
	for _, set := range sets {
		for key, value := range set {
			text = fmt.Appendf(text, "%s=%s\n", key, strings.ReplaceAll(value, `\`, `\\`))
		}
	}
	return os.WriteFile(j.path(name), text, 0o600)
}

func (j *jvm) start(class string, arguments ...string) error {
	log, err := os.Create(j.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	pipeReader, pipeWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer pipeReader.Close()

	command := exec.Command("sh", "-c", watchdogScript, "sh", "java", "-Djava.net.preferIPv4Stack=true",
		"-Djava.io.tmpdir="+j.dir, "-cp", filepath.Join(j.jars, "*"))
	command.Args = append(append(append(command.Args, j.flags...), class), arguments...)
	command.Dir, command.Stdout, command.Stderr, command.ExtraFiles = j.dir, log, log, []*os.File{pipeReader}
	if err := command.Start(); err != nil {
		return errors.Join(err, pipeWriter.Close())
	}
	exited := make(chan struct{})
	j.process, j.exited = command.Process, exited
	go func() {
		defer close(exited)
		defer pipeWriter.Close()
		_ = command.Wait()
		_, _ = pipeWriter.WriteString("\n")
	}()
	return nil
}

// waitForLog waits until the program's log contains phrase at least minCount times.
func (j *jvm) waitForLog(phrase string, minCount int) error {
	deadline := time.After(waitTimeout)
	for isFinalCheck := false; ; {
		log := j.Log()
		if strings.Count(log, phrase) >= minCount {
			return nil
		}
		if isFinalCheck {
			return fmt.Errorf("the JVM did not log %q; its log ends with:\n%s", phrase, log[max(0, len(log)-6000):])
		}
		select {
		case <-j.exited:
			isFinalCheck = true
		case <-deadline:
			isFinalCheck = true
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Log returns what the program has printed since it last started.
func (j *jvm) Log() string {
	log, _ := os.ReadFile(j.path("log"))
	return string(log)
}

// PID returns the process ID, for measuring memory use.
func (j *jvm) PID() int { return j.process.Pid }

// Stop sends SIGTERM and waits for the program to exit.
func (j *jvm) Stop() { j.terminate(syscall.SIGTERM) }

// Kill sends SIGKILL and waits for the program to exit.
func (j *jvm) Kill() { j.terminate(syscall.SIGKILL) }

// Close kills the program and removes its files.
func (j *jvm) Close() {
	j.Kill()
	_ = os.RemoveAll(j.dir)
}

func (j *jvm) terminate(signal syscall.Signal) {
	if j.process != nil {
		_ = j.process.Signal(signal) // fails only if the process has exited
		<-j.exited
	}
}
