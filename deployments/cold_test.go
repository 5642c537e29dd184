//go:build all && root

package deployments_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// TestColdStart runs the README's first commands in a new checkout, with empty build and download caches.
func TestColdStart(t *testing.T) {
	commands := testenv.ReadCodeBlocks(t, "../README.md", "sh")[0]
	for _, user := range []string{"nobody", "root"} {
		t.Run(user, func(t *testing.T) {
			home, err := os.MkdirTemp("", "freshet-home-") // only root can enter the parent of t.TempDir
			require.NoError(t, err)
			t.Cleanup(func() { os.RemoveAll(home) })
			sh := shell{t, copyCheckout(t, home+"/freshet"), []string{
				"HOME=" + home, "XDG_CACHE_HOME=" + home + "/.cache", "GOPATH=" + home + "/go", "GOCACHE=", "GOMODCACHE=", "MAMBA_ROOT_PREFIX=" + home + "/mamba",
			}}
			sh.run("chown", "--recursive", user, home)
			output := sh.run("setpriv", "--reuid", user, "--regid", "nogroup", "--clear-groups", "sh", "-ec", commands)
			require.Regexp(t, `(?s)go: downloading.*A changed row evicts its key.*\nok\s+`+module+`/cache`, output)
		})
	}
}
