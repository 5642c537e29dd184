package config

import (
	"reflect"
	"strings"
)

// suggestSetting returns a hint for the unknown setting key, such as the most similar name in fields.
func suggestSetting(key string, fields []reflect.StructField) string {
	if strings.Contains(key, ":") {
		return "put a space after the colon"
	}
	key = strings.ToLower(redactKey(key))
	var names []string
	nearest, minDistance := "", 1+max(1, len(key)/3)
	for _, field := range fields {
		name := field.Tag.Get("yaml")
		names = append(names, name)
		if distance := editDistance(key, name); distance < minDistance {
			nearest, minDistance = name, distance
		}
	}
	if nearest != "" {
		return "did you mean " + nearest + "?"
	}
	return "check its indentation, or use " + formatChoices(names)
}

// editDistance returns the number of insertions, deletions, substitutions and adjacent
// transpositions that convert a to b.
func editDistance(a, b string) int {
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				cost[i][j] = 1 + min(cost[i-2][j-2], cost[i-1][j], cost[i][j-1])
			default:
				cost[i][j] = 1 + min(cost[i-1][j-1], cost[i-1][j], cost[i][j-1])
			}
		}
	}
	return cost[len(a)][len(b)]
}
