package mysqldb

import (
	"fmt"
	"slices"
	"strings"
)

// CheckVersion returns an error if version, the value of @@version, is below
// the oldest supported release of its product.
func CheckVersion(version string) error {
	product, minimum := "MySQL", []int{8, 0, 22}
	if strings.Contains(version, "MariaDB") {
		product, minimum = "MariaDB", []int{10, 11, 0}
	}
	actual := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &actual[0], &actual[1], &actual[2]) // a part that does not parse is 0
	if slices.Compare(actual, minimum) < 0 {
		return fmt.Errorf("server version %s is not supported; upgrade to %s %d.%d.%d or later", version, product, minimum[0], minimum[1], minimum[2])
	}
	return nil
}
