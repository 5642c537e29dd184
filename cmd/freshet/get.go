package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/client"
)

func (a *app) newGetCommand() *cobra.Command {
	// The value is printed as JSON with or without --json.
	return a.addJSONFlag(&cobra.Command{
		Use: "get CACHE [name=value ...]", Short: "Print a key's value, loading it if it is not cached", Args: cobra.MinimumNArgs(1),
		Example: "  freshet get product id=7",
		RunE: func(command *cobra.Command, args []string) error {
			return a.withCache(command.Context(), args, func(cache *client.Cache, params map[string]string) error {
				inputs, err := cache.OrderParams(params)
				if err != nil {
					return err
				}
				result, err := cache.Get(command.Context(), inputs, client.Options{})
				if err != nil {
					return err
				} else if !result.Found {
					return client.ErrNotFound
				}
				_, err = fmt.Fprintln(a.stdout, result.Text)
				return err
			})
		},
	})
}
