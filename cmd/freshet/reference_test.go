package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// ReadManual returns the text of each page, keyed by its path relative to the repository root.
func ReadManual(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../../docs/*.md")
	pages := map[string]string{}
	for _, path := range append(paths, "../../README.md", "../../CONTRIBUTING.md", "../../SECURITY.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		pages[strings.TrimPrefix(path, "../../")] = string(text)
	}
	return pages
}

func findMatches(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

// buildCommandTree returns the root command, with the command and flag that cobra adds at run time.
func buildCommandTree() *cobra.Command {
	root := new(app).newRootCommand()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	return root
}

func TestManualHasEachCommandAndFlagOnce(t *testing.T) {
	var actual, documented []string
	var visitCommand func(*cobra.Command)
	visitCommand = func(command *cobra.Command) {
		usage := command.CommandPath()
		if command.HasSubCommands() && command.HasParent() && command.Name() != "completion" {
			usage = ""
		}
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) { usage += " --" + flag.Name })
		if usage != "" {
			actual = append(actual, usage)
		}
		for _, sub := range command.Commands() {
			if command.Name() != "completion" {
				visitCommand(sub)
			}
		}
	}
	visitCommand(buildCommandTree())

	for _, row := range testenv.FindInFile(t, "../../docs/commands.md", "(?m)^\\| `(freshet(?: [a-z]+\\b)*)[^|]*\\|([^|]*)\\|") {
		usage := row[1]
		for _, flag := range findMatches(`--[a-z-]+`, row[2]) {
			usage += " " + flag[0]
		}
		documented = append(documented, usage)
	}
	assert.ElementsMatch(t, actual, documented, "commands.md lists each command's flags in alphabetical order")
}

func TestManualHasEachEndpointOnce(t *testing.T) {
	var firstCells string
	for _, text := range ReadManual(t) {
		for _, cell := range findMatches("(?m)^\\| (`(?:GET|POST|PATCH) /[^|]*)", text) {
			firstCells += cell[1]
		}
	}
	routes := testenv.FindInFile(t, "../../internal/httpapi/server.go", `"([A-Z]+) (/[^"]*)"`)
	for _, route := range routes {
		path := strings.NewReplacer("{cache}", `\w+`, "{$}", "").Replace(route[2])
		assert.Len(t, findMatches("`(?:"+route[1]+" )?"+path+"[?`]", firstCells), 1, route[0])
	}
	assert.Len(t, findMatches("`[^`]*`", firstCells), len(routes), "the manual has an endpoint that the server lacks")
}

func TestTroubleshootingHasEachAlertOnce(t *testing.T) {
	var actual, documented []string
	for _, alert := range testenv.FindInFile(t, "../../deployments/prometheus/alerts.yaml", `alert: (\w+)`) {
		actual = append(actual, alert[1])
	}
	for _, entry := range testenv.FindInFile(t, "../../docs/troubleshooting.md", "`(Freshet\\w+)`: ") {
		documented = append(documented, entry[1])
	}
	assert.ElementsMatch(t, actual, documented, "troubleshooting.md needs one entry for each alert in alerts.yaml")
}

func TestManualNamesRealCommandsAndTargets(t *testing.T) {
	root, targets := buildCommandTree(), map[string]bool{}
	for page, text := range ReadManual(t) {
		for _, line := range findMatches("(?m)(?:`|\\$ |^bin/|sudo |; )freshet ([a-z][^`#\n]*)", text) {
			command, args, err := root.Find(strings.Fields(line[1]))
			require.NoError(t, err, page)
			for _, flag := range findMatches(`--([a-z-]+)`, strings.Join(args, " ")) {
				assert.NotNil(t, command.Flag(flag[1]), "%s: freshet %s", page, line[1])
			}
		}
		for _, line := range findMatches("(?m)(?:`|^)make ([a-z-]+)(?:`| +[#A-Z])", text) {
			targets[line[1]] = true
		}
	}
	require.Contains(t, targets, "demo")
	for target := range targets {
		output, err := exec.Command("make", "--dry-run", "--directory", "../..", target).CombinedOutput()
		assert.NoError(t, err, "%s", output)
	}
}

func TestManualLinks(t *testing.T) {
	pages := ReadManual(t)
	for page, text := range pages {
		if page != "README.md" {
			assert.Contains(t, pages["README.md"], "]("+page+")", "the README's table lacks a page")
		}
		for _, link := range findMatches(`\]\(([^ ):#]*)(?:#([^)]*))?\)`, text) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat("../../" + target)
			assert.NoError(t, err, page)
			anchors := []string{""}
			for _, heading := range findMatches(`(?m)^#+ (.*)`, pages[target]) {
				words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
				anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
			}
			assert.Contains(t, anchors, link[2], "%s links to %s", page, target)
		}
	}
}

// exampleTests maps a page and a code block language to the maximum number of such
// blocks that are tested, and to the names of the tests that run them.
var exampleTests = map[string]struct {
	maxBlocks int
	testNames string
}{
	"README.md sh":               {2, "TestDemo TestFirstSteps TestColdStart"},
	"README.md yaml":             {1, "TestFirstSteps"},
	"docs/audit.md console":      {allBlocks, "TestAuditManual"},
	"docs/client.md go":          {allBlocks, "TestManual"},
	"docs/client.md yaml":        {allBlocks, "TestManual"},
	"docs/commands.md sql":       {1, "TestFirstSteps"},
	"docs/commands.md text":      {1, "TestFirstSteps"},
	"docs/configuration.md yaml": {5, "TestManualTLS TestManualShop"},
	"docs/deployment.md sh":      {3, "TestOnDebian TestHelmChart"},
	"docs/development.md sh":     {allBlocks, "TestManualGoCommands"},
	"docs/guarantees.md sh":      {allBlocks, "TestManualGoCommands"},
	"docs/http.md json":          {2, "TestManualShop"},
	"docs/http.md sh":            {2, "TestManualShop"},
	"docs/kafka.md go":           {1, "TestManualKafkaEvents"},
	"docs/kafka.md json":         {2, "TestManualMessagesEvict"},
	"docs/kafka.md yaml":         {3, "TestManualKafkaLogin TestManualKafkaRegion"},
	"docs/recipes.md sql":        {1, "TestRecipes"},
	"docs/recipes.md text":       {1, "TestCheckShowsMatchingKeys"},
	"docs/recipes.md yaml":       {4, "TestRecipes"},
	"docs/tutorial.md console":   {allBlocks, "TestTutorial"},
	"docs/tutorial.md sh":        {allBlocks, "TestTutorial"},
	"docs/tutorial.md sql":       {allBlocks, "TestTutorial"},
	"docs/tutorial.md yaml":      {allBlocks, "TestTutorial"},
	"docs/warming.md yaml":       {1, "TestWarmingManual"},
	"docs/write-back.md ":        {1, "TestTheManualsExamples"},
	"docs/write-back.md yaml":    {1, "TestTheManualsExamples"},
}

// allBlocks is the maxBlocks of a test that iterates over every block of its page.
const allBlocks = 1000

func TestEachExampleHasATest(t *testing.T) {
	blockCounts := map[string]int{}
	for page, text := range ReadManual(t) {
		for _, block := range findMatches("(?s)```(\\w*)\n(.*?)```", text) {
			isDiagram := block[1] == "mermaid" || strings.Contains(block[2], "─")
			if !isDiagram {
				blockCounts[page+" "+block[1]]++
			}
		}
	}
	for kind, count := range blockCounts {
		assert.LessOrEqual(t, count, exampleTests[kind].maxBlocks, "%q: run the new example in a test, and add that to exampleTests", kind)
	}

	var sources strings.Builder
	for _, pattern := range []string{"../../*/*_test.go", "../../*/*/*_test.go", "../../*/*/*/*_test.go"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			sources.Write(text)
		}
	}
	for kind, entry := range exampleTests {
		for test := range strings.FieldsSeq(entry.testNames) {
			assert.True(t, strings.Contains(sources.String(), "func "+test+"("), "%q: there is no %s", kind, test)
		}
	}
}
