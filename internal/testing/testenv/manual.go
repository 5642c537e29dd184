package testenv

import (
	"os"
	"regexp"
	"testing"
)

// FindInFile returns the submatches of a pattern in a file, such as a page of the manual.
// It fails the test if there are none.
func FindInFile(t testing.TB, path, pattern string) [][]string {
	t.Helper()
	text := must(t, func() ([]byte, error) { return os.ReadFile(path) })
	found := regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1)
	if found == nil {
		t.Fatalf("%s has nothing like %s", path, pattern)
	}
	return found
}

// ReadCodeBlocks returns a Markdown file's code blocks in one language.
func ReadCodeBlocks(t testing.TB, path, language string) (blocks []string) {
	t.Helper()
	for _, match := range FindInFile(t, path, "(?s)```"+language+"\n(.*?)```") {
		blocks = append(blocks, match[1])
	}
	return blocks
}
