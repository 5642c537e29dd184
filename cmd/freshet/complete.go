package main

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/keys"
)

// addCompletions registers shell completion for each command's CACHE argument, and for that cache's parameters.
func (a *app) addCompletions(root *cobra.Command) {
	// These fail only for a flag that does not exist.
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")
	_ = root.RegisterFlagCompletionFunc("log-level", cobra.FixedCompletions([]string{"debug", "info", "warn", "error"}, cobra.ShellCompDirectiveNoFileComp))
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	for _, command := range root.Commands() {
		if strings.Contains(command.Use, "CACHE") {
			command.ValidArgsFunction = a.completeCaches
		}
	}
}

func (a *app) completeCaches(command *cobra.Command, args []string, prefix string) (completions []string, _ cobra.ShellCompDirective) {
	// config.Load would require the file's environment variables, which an interactive shell seldom has.
	var file struct {
		Caches map[string]struct{ Key string }
	}
	text, _ := os.ReadFile(a.configPath)
	_ = yaml.Unmarshal(text, &file) // an unreadable file yields no completions

	directive := cobra.ShellCompDirectiveNoFileComp
	if len(args) == 0 || strings.Contains(command.Use, "CACHE...") {
		completions = slices.DeleteFunc(slices.Sorted(maps.Keys(file.Caches)), func(name string) bool { return slices.Contains(args, name) })
	} else if template, err := keys.Parse(file.Caches[args[0]].Key); err == nil {
		directive |= cobra.ShellCompDirectiveNoSpace
		for _, name := range template.Placeholders() {
			if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, name+"=") }) {
				completions = append(completions, name+"=")
			}
		}
	}
	return slices.DeleteFunc(completions, func(completion string) bool { return !strings.HasPrefix(completion, prefix) }), directive
}
