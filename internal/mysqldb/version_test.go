package mysqldb

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheckVersion(t *testing.T) {
	for _, version := range []string{"8.0.22", "8.0.36-28", "8.4.0-log", "9.6.0", "26.7.0", "10.11.2-MariaDB-1", "11.4.5-MariaDB"} {
		assert.NoError(t, CheckVersion(version))
	}
	for version, expected := range map[string]string{
		"5.7.44-log": "MySQL 8.0.22", "8.0.21": "MySQL 8.0.22", "": "MySQL 8.0.22", "10.6.21-MariaDB": "MariaDB 10.11", "10.9.8-MariaDB-log": "MariaDB 10.11",
	} {
		assert.ErrorContains(t, CheckVersion(version), expected)
	}
}
