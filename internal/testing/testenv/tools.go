package testenv

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// InstallCondaTool returns the path of program from the conda-forge package pkg ("name=version").
// The first call installs pkg in the user's cache directory.
func InstallCondaTool(t testing.TB, pkg, program string) string {
	t.Helper()
	dir, err := ensureCacheDir("tools", strings.ReplaceAll(pkg, "=", "-"), func(dir string) error { return createCondaEnv(dir, pkg) })
	if err == nil {
		return filepath.Join(dir, "bin", program)
	}
	path, notOnPath := exec.LookPath(program)
	if notOnPath != nil {
		t.Fatalf("cannot get %s. Install micromamba, or run `conda create -n tools -c conda-forge %s` and put %[1]s on PATH: %[3]v", program, pkg, err)
	}
	return path
}

func createCondaEnv(dir, pkg string) error {
	_, err := runCommand(exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge", pkg))
	return err
}

// InstallPython returns the path of an interpreter that has packages (each "name==version")
// installed, in a virtual environment in the user's cache directory.
func InstallPython(t testing.TB, packages ...string) string {
	t.Helper()
	return must(t, func() (string, error) {
		dir, err := ensureCacheDir("venvs", strings.ReplaceAll(strings.Join(packages, "-"), "==", "-"), func(dir string) error {
			if _, err := runCommand(exec.Command("python3", "-m", "venv", dir)); err != nil {
				return fmt.Errorf("install Python 3.15, with venv: %w", err)
			}
			_, err := runCommand(exec.Command(filepath.Join(dir, "bin", "pip"), append([]string{"install", "--quiet", "--no-compile"}, packages...)...))
			return err
		})
		return filepath.Join(dir, "bin", "python"), err
	})
}

// InstallDebianTool returns the path of program on PATH, or else from the Debian package pkg. The
// first call extracts pkg in the user's cache directory.
func InstallDebianTool(t testing.TB, pkg, program string) string {
	t.Helper()
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	dir, err := ensureCacheDir("tools", pkg+"-debian", func(dir string) error { return unpackDebian(dir, []string{pkg}) })
	if err != nil {
		t.Fatalf("cannot get %s. Run `sudo apt-get install %s`: %v", program, pkg, err)
	}
	return filepath.Join(dir, "usr", "bin", program)
}

// BuildDebianRoot returns the root directory of a Debian release with packages installed. The first
// call builds it in the user's cache directory, which needs root.
func BuildDebianRoot(t testing.TB, release string, packages ...string) string {
	t.Helper()
	include := strings.Join(packages, ",")
	return must(t, func() (string, error) {
		dir, err := ensureCacheDir("systems", fmt.Sprintf("%s-%x", release, crc32.ChecksumIEEE([]byte(include))), func(dir string) error {
			if err := os.Mkdir(dir, 0o700); err != nil { // 0o700 hides its setuid programs from other users
				return err
			}
			// mmdebstrap mounts parts of the host in dir. unshare removes those mounts if the build is killed.
			_, err := runCommand(exec.Command("unshare", "--pid", "--mount-proc", "--kill-child", "mmdebstrap", "--quiet", "--variant=apt", "--include="+include, release, filepath.Join(dir, "root")))
			return err
		})
		return filepath.Join(dir, "root"), err
	})
}
