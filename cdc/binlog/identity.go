package binlog

import "github.com/freshet-cache/freshet/internal/mysqldb"

// ServerInfo describes the server that a Source reads.
type ServerInfo struct {
	mysqldb.Identity
	// Replicates means that the server also receives commits from other servers.
	Replicates bool
}

// GetServer returns the server of the latest heartbeat, or nil before the first.
func (s *Source) GetServer() *ServerInfo { return s.server.Load() }
