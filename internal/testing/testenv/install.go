package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
)

// program is an installed server.
type program struct {
	path    string
	version string   // the output of --version
	env     []string // additional environment variables
}

func (p program) newCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(p.path, args...)
	cmd.Env = append(os.Environ(), p.env...)
	return cmd
}

var programs memo[Flavor, program]

// locateServer returns the server program of flavor, and installs it if necessary. The result is memoized.
func locateServer(flavor Flavor) (program, error) {
	return programs.get(flavor, func() (program, error) { return findOrInstallServer(flavor) })
}

// findOrInstallServer tries PATH, conda-forge and Debian, in that order.
func findOrInstallServer(flavor Flavor) (program, error) {
	spec, ok := flavorSpecs[flavor]
	if !ok {
		return program{}, fmt.Errorf("unknown server flavor %q", flavor)
	}
	var problems []error
	for _, source := range []func(Flavor) (program, error){findOnPath, installFromConda, installFromDebian} {
		found, err := source(flavor)
		if err == nil {
			found.version, err = runCommand(found.newCommand("--version"))
		}
		if err == nil && !regexp.MustCompile(spec.version).MatchString(found.version) {
			err = fmt.Errorf("%s is another version: %s", found.path, found.version)
		}
		if err == nil {
			return found, nil
		}
		problems = append(problems, err)
	}
	remedy := "sudo apt-get install " + spec.debian + " (on macOS: brew install mariadb)"
	if spec.conda != "" {
		remedy = "conda create -n " + string(flavor) + " -c conda-forge " + spec.conda
	}
	return program{}, fmt.Errorf("cannot get %s. Run `%s` and put %s on PATH. Tried:\n%w",
		flavor, remedy, spec.program, errors.Join(problems...))
}

func findOnPath(flavor Flavor) (program, error) {
	path, err := exec.LookPath(flavorSpecs[flavor].program)
	return program{path: path}, err
}

func installFromConda(flavor Flavor) (program, error) {
	spec := flavorSpecs[flavor]
	if spec.conda == "" {
		return program{}, errors.New("conda-forge has no such package")
	}
	dir, err := ensureCacheDir("servers", string(flavor), func(dir string) error { return createCondaEnv(dir, spec.conda) })
	return program{path: filepath.Join(dir, "bin", spec.program)}, err
}

func installFromDebian(flavor Flavor) (program, error) {
	spec := flavorSpecs[flavor]
	if spec.debian == "" {
		return program{}, errors.New("there is no such Debian package")
	}
	dir, err := ensureCacheDir("servers", string(flavor)+"-debian", func(dir string) error {
		return unpackDebian(dir, strings.Fields(spec.debian))
	})
	if err != nil {
		return program{}, err
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "usr", "*bin", spec.program))
	if len(paths) == 0 {
		return program{}, fmt.Errorf("%s does not contain %s", dir, spec.program)
	}
	libraries, _ := filepath.Glob(filepath.Join(dir, "usr", "lib", "*-linux-*"))
	return program{path: paths[0], env: []string{"LD_LIBRARY_PATH=" + strings.Join(libraries, ":")}}, nil
}

// unpackDebian extracts packages into dir, with the dependencies that the system lacks. It uses
// private package lists, so it needs no root, does not modify the system and starts no service.
func unpackDebian(dir string, packages []string) error {
	work := filepath.Join(dir, "apt")
	defer os.RemoveAll(work)
	for _, sub := range []string{"lists", "archives"} {
		if err := os.MkdirAll(filepath.Join(work, sub, "partial"), 0o755); err != nil {
			return err
		}
	}
	private := []string{"-qq", "-o", "Dir::State::Lists=" + filepath.Join(work, "lists"), "-o", "Dir::Cache=" + work, "-o", "Debug::NoLocking=1"}
	download := append([]string{"install", "--download-only", "--reinstall", "--no-install-recommends"}, packages...)
	for _, step := range [][]string{{"update"}, download} {
		if _, err := runCommand(exec.Command("apt-get", append(step, private...)...)); err != nil {
			return err
		}
	}
	archives, _ := filepath.Glob(filepath.Join(work, "archives", "*.deb"))
	for _, archive := range archives {
		if _, err := runCommand(exec.Command("dpkg", "--extract", archive, dir)); err != nil {
			return err
		}
	}
	return nil
}

// ensureCacheDir returns the directory kind/name in the user's cache, and calls populate to create
// it if it is missing or incomplete. A file lock serializes concurrent processes.
func ensureCacheDir(kind, name string, populate func(dir string) error) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "freshet", kind, name)
	marker := filepath.Join(dir, ".complete")
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	// The lock is per kind, not per directory, because installers share a download cache.
	lock, err := os.Create(filepath.Dir(dir) + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := populate(dir); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

// runCommand runs cmd and returns its combined output. On failure, the error also contains the output.
func runCommand(cmd *exec.Cmd) (string, error) {
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	exited, err := spawnProcess(cmd)
	if err == nil {
		<-exited
		if !cmd.ProcessState.Success() {
			err = fmt.Errorf("%s: %s\n%s", cmd, cmd.ProcessState, &output)
		}
	}
	return strings.TrimSpace(output.String()), err
}

// memo computes a value once for each key.
type memo[K comparable, V any] struct{ calls sync.Map }

func (m *memo[K, V]) get(key K, compute func() (V, error)) (V, error) {
	call, _ := m.calls.LoadOrStore(key, sync.OnceValues(compute))
	return call.(func() (V, error))()
}
