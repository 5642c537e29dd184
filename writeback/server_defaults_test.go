package writeback_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestFlushIgnoresTheServersSessionDefaults(t *testing.T) {
	server := testenv.NewMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB})
	s := newDeployment(t, fixture.Options{MySQL: server})
	server.Root().MustExec("SET GLOBAL sql_safe_updates = 1, GLOBAL completion_type = 'RELEASE', GLOBAL sql_mode = 'EMPTY_STRING_IS_NULL'")
	_, err := s.newFlusher().Check(s.ctx, false)
	require.NoError(t, err)
	s.setTitle(1, "")
	s.addViews(2, 5)
	s.flush()
	require.Empty(t, s.selectArticle(1).Title)
	require.EqualValues(t, 5, s.selectArticle(2).Views)
}
