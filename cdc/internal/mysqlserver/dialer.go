package mysqlserver

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// Dialer holds one connection to the server of mysql.dsn. It replaces the connection after
// mysqldb.MaxConnLifetime, because the address may resolve to another server by then.
type Dialer struct {
	Config    config.MySQL
	Conn      *Conn
	expiresAt time.Time
}

// EnsureConnected sets d.Conn to a connection that has not expired.
func (d *Dialer) EnsureConnected(ctx context.Context) (err error) {
	if d.Conn != nil && time.Now().Before(d.expiresAt) {
		return nil
	}
	d.Disconnect()
	d.Conn, err = Dial(ctx, d.Config)
	d.expiresAt = time.Now().Add(mysqldb.MaxConnLifetime)
	return err
}

func (d *Dialer) Disconnect() {
	if d.Conn != nil {
		d.Conn.Close()
		d.Conn = nil
	}
}
