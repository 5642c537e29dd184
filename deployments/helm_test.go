//go:build all

package deployments_test

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const kubeconfig = `
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {token: secret}}]`

// startKubernetes starts a Kubernetes API server with no nodes, and returns the environment
// variables for kubectl and helm. The server warns about pods that violate the "restricted" Pod
// Security Standard.
func startKubernetes(t *testing.T) []string {
	sh, certificates := shell{t: t, dir: t.TempDir()}, testenv.SharedCertificates(t)
	etcd, peers, addr := "http://"+testenv.FreeAddr(t), "http://"+testenv.FreeAddr(t), testenv.FreeAddr(t)
	host, port, _ := strings.Cut(addr, ":")
	sh.start(testenv.InstallCondaTool(t, "etcd=3.4.16", "etcd"), "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	sh.start(testenv.InstallCondaTool(t, "kubernetes-server=1.34.3", "kube-apiserver"), "--etcd-servers", etcd,
		"--bind-address", host, "--advertise-address", host, "--secure-port", port, "--endpoint-reconciler-type", "none",
		"--tls-cert-file", certificates.Cert, "--tls-private-key-file", certificates.Key,
		"--token-auth-file", tempFile(t, "tokens", "secret,admin,1,system:masters"), "--service-account-issuer", "test",
		"--service-account-key-file", certificates.Cert, "--service-account-signing-key-file", certificates.Key)

	sh.env = []string{
		"KUBECONFIG=" + tempFile(t, "kubeconfig", fmt.Sprintf(kubeconfig, addr, certificates.CA)), "HOME=" + sh.dir,
		"PATH=" + strings.Join([]string{
			filepath.Dir(testenv.InstallCondaTool(t, "kubernetes-helm=4.2.0", "helm")), filepath.Dir(testenv.InstallCondaTool(t, "kubernetes-client=1.34.3", "kubectl")),
		}, ":"),
	}
	testenv.WaitUntil(t, "the API server", func() bool {
		return sh.command("sh", "-c", "kubectl label namespace default pod-security.kubernetes.io/warn=restricted").Run() == nil
	})
	return sh.env
}

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

// kubernetesObject has the fields that the test reads from a Secret, a ConfigMap or a Deployment.
type kubernetesObject struct {
	Data map[string]string
	Spec struct {
		Replicas int
		Template struct {
			Spec struct {
				Volumes []struct {
					ConfigMap struct{ Name string } `yaml:"configMap"`
				}
				Containers []struct {
					Image     string
					Args      []string
					Liveness  probe `yaml:"livenessProbe"`
					Readiness probe `yaml:"readinessProbe"`
					EnvFrom   []struct {
						SecretRef struct{ Name string } `yaml:"secretRef"`
					} `yaml:"envFrom"`
				}
			}
		}
	}
}

// TestHelmChart runs the manual's Kubernetes commands. It then starts a worker with the config,
// secret and arguments that the cluster stores for the pod.
func TestHelmChart(t *testing.T) {
	r, sh := newUserEnvironment(t)
	here, err := filepath.Abs(".")
	require.NoError(t, err)
	sh.run("ln", "-s", here, "deployments")
	sh.run("cp", tempFile(t, "secrets.env", strings.Join(append(sh.env, "FRESHET_TOKEN=secret"), "\n")), tempFile(t, "freshet.yaml", `mysql:
  dsn: ${MYSQL_DSN}
redis:
  url: ${REDIS_URL}
caches:
  user: {key: "users:{id}", table: users}
  braces: {key: "cart:{{{id}}}", table: users}`), ".")
	sh.env = startKubernetes(t)
	require.NotContains(t, sh.script(example(t, "Kubernetes")), "PodSecurity")
	sh.script("helm lint --strict deployments/helm/freshet --set-file config=freshet.yaml")
	sh.script("helm upgrade freshet deployments/helm/freshet --reuse-values --set tlsSecret=certificates")
	for expected, setting := range map[string]string{"give the config file": "config=", "remove `http`": "config=http:"} {
		require.Contains(t, sh.script("! helm install other deployments/helm/freshet --set "+setting), expected)
	}

	get := func(name string) (o kubernetesObject) {
		require.NoError(t, yaml.Unmarshal([]byte(sh.script("kubectl get --output=yaml "+name)), &o))
		return o
	}
	deployment := get("deployment/freshet").Spec
	pod := deployment.Template.Spec
	container, file := pod.Containers[0], get("configmap/" + pod.Volumes[0].ConfigMap.Name).Data["freshet.yaml"]
	require.Equal(t, 2, deployment.Replicas)
	require.Contains(t, container.Image, "registry.example.com/freshet:")
	require.Contains(t, file, "cart:{{{id}}}")
	require.Contains(t, file, `listen: ":8470"`)

	addr := testenv.FreeAddr(t)
	inPod := shell{t: t, dir: filepath.Dir(tempFile(t, "freshet.yaml", strings.Replace(file, ":8470", addr, 1)))}
	for name, encoded := range get("secret/" + container.EnvFrom[0].SecretRef.Name).Data {
		value, err := base64.StdEncoding.DecodeString(encoded)
		require.NoError(t, err)
		inPod.env = append(inPod.env, name+"="+string(value))
	}
	worker := inPod.start(testenv.FreshetBinary(t), container.Args...)
	for _, probe := range []probe{container.Liveness, container.Readiness} {
		testenv.WaitUntil(t, probe.HTTPGet.Path, func() bool { return fetch("http://"+addr+probe.HTTPGet.Path) == "ok\n" })
	}
	require.Contains(t, fetch("http://"+addr+"/v1/caches/user?id=1"), "unauthorized")
	requireEvicts(t, r, worker)
}
