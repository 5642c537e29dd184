package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/client"
)

func (a *app) newEvictCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use: "evict CACHE [name=value ...]", Short: "Remove a key, or all keys with the given parameters", Args: cobra.MinimumNArgs(1),
		Long: "With every parameter, evict removes one key. With some or none, it scans Redis and removes\n" +
			"the cache's keys that have those, at sweep_rate; a running worker then warms the cache again.",
		Example: "  freshet evict product id=7\n  freshet evict user_posts user_id=7\n  freshet evict product",
		RunE: func(command *cobra.Command, args []string) error {
			return a.withCache(command.Context(), args, func(cache *client.Cache, params map[string]string) error {
				keys, err := cache.EvictAll(command.Context(), params)
				if err != nil {
					return err
				}
				result := struct {
					Evicted string `json:"evicted"`
				}{keys}
				return a.printResult(result, func(w io.Writer) { fmt.Fprintln(w, "evicted", keys) })
			})
		},
	})
}
