//go:build all && root

package deployments_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

// machine is a booted Debian container with Docker and an isolated network. Its user ann has sudo
// rights, and the source is mounted at /checkout.
type machine struct {
	initPID string // PID of the container's init process
}

// copyCheckout copies the repository's tracked and unignored files to the new directory dir, and
// returns dir.
func copyCheckout(t *testing.T, dir string) string {
	shell{t: t, dir: ".."}.run("sh", "-ec",
		`mkdir "$0"; git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read --files-from=- | tar -xC "$0"`, dir)
	return dir
}

// withMachine boots a machine, calls callback, and then powers the machine off.
func withMachine(t *testing.T, checkout string, callback func(machine)) {
	require.Zero(t, os.Geteuid(), "run this test as root")
	installed(t, "mmdebstrap", "mmdebstrap")
	root := testenv.BuildDebianRoot(t, "trixie", "systemd", "dbus", "sudo", "curl", "docker.io", "docker-cli", "docker-buildx", "docker-compose", "default-jre-headless")
	args := []string{
		// Without unshare --kill-child, the container would keep running if systemd-nspawn were killed.
		"--pid", "--mount-proc", "--kill-child", installed(t, "systemd-container", "systemd-nspawn"),
		"--boot", "--quiet", "--console=read-only", "--register=no", "--keep-unit", "--link-journal=no", "--resolv-conf=off",
		"--directory=" + root, "--volatile=overlay", "--private-network", "--system-call-filter=add_key keyctl bpf",
		"--bind=" + t.TempDir() + ":/var/lib/docker", "--bind-ro=" + checkout + ":/checkout",
	}
	parts, contexts := prepareBuildContexts(t, root), ""
	for name, dir := range parts {
		args = append(args, "--bind-ro="+dir+":/parts/"+name+":norbind")
		contexts += fmt.Sprintf(" --build-context %s=/parts/%[1]s", name)
	}
	// Under cgroup v1, Docker would need to write to the host's control groups.
	unshare := shell{t: t, env: []string{"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1", "TMPDIR=" + t.TempDir()}}.start("unshare", args...)

	var m machine
	testenv.WaitUntil(t, "Docker to start", func() bool {
		m.initPID = readChildPID(readChildPID(strconv.Itoa(unshare.PID())))
		if name, _ := os.ReadFile("/proc/" + m.initPID + "/comm"); string(name) != "systemd\n" {
			return false // the process has not yet entered the container
		}
		return shell{t: t}.command("nsenter", m.buildNsenterArgs("root", "systemctl is-active docker")...).Run() == nil
	})
	defer m.powerOff(t)
	m.runAs(t, "root", `useradd --create-home --groups docker ann
echo 'ann ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ann
echo "127.0.0.1 $(uname -n)" >>/etc/hosts
for image in distroless=gcr.io/distroless/static-debian12:nonroot busybox=busybox:1.37 golang=golang:1.27 redis=redis:8 mysql=mysql:8.4 kafka=apache/kafka:4.0.0; do
	docker build --quiet --target "${image%=*}" --tag "${image#*=}" `+contexts+` deployments/testdata/images
done`)
	callback(m)
}

// readChildPID returns the PID of the only child of pid, or "" if it has none.
func readChildPID(pid string) string {
	children, _ := os.ReadFile("/proc/" + pid + "/task/" + pid + "/children")
	return strings.TrimSpace(string(children))
}

// powerOff shuts the machine down cleanly, so that systemd removes its control groups.
func (m machine) powerOff(t *testing.T) {
	m.runAs(t, "root", "systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl poweroff")
	testenv.WaitUntil(t, "the machine to stop", func() bool { _, err := os.Stat("/proc/" + m.initPID); return err != nil })
}

// prepareBuildContexts returns the directories that testdata/images/Dockerfile copies from, by
// context name.
func prepareBuildContexts(t *testing.T, root string) map[string]string {
	jars, err := kafkaenv.DownloadBrokerJars()
	require.NoError(t, err)
	sh, modules := shell{t: t, dir: ".."}, t.TempDir()
	sh.env = append(emptyModuleCacheEnv(t, modules), "GOFLAGS=-modcacherw")
	sh.run("go", "mod", "download")
	prefix := func(pkg string) string { return filepath.Dir(filepath.Dir(testenv.InstallCondaTool(t, pkg, "any"))) }
	return map[string]string{
		"system": filepath.Dir(root), "goroot": strings.TrimSpace(sh.run("go", "env", "GOROOT")), "modules": modules + "/cache/download", "kafka-jars": jars,
		"mysql-server": prefix("mysql-server=8.4"), "mysql-client": prefix("mysql-client=8.4"), "redis-server": prefix("redis-server=8.8"),
	}
}

// buildNsenterArgs returns the nsenter arguments that run script as user in /checkout.
func (m machine) buildNsenterArgs(user, script string) []string {
	return []string{"--all", "--target", m.initPID, "/usr/sbin/runuser", "--login", user, "--command", "set -e; cd /checkout\n" + script}
}

// runAs runs script as user and returns its output. It fails the test if any command fails.
func (m machine) runAs(t *testing.T, user, script string) string {
	t.Helper()
	return shell{t: t}.run("nsenter", m.buildNsenterArgs(user, script)...)
}

// retryUntilSuccess runs script as the user ann until it succeeds.
func (m machine) retryUntilSuccess(t *testing.T, script string) {
	t.Helper()
	testenv.WaitUntil(t, script, func() bool { return shell{t: t}.command("nsenter", m.buildNsenterArgs("ann", script)...).Run() == nil })
}
