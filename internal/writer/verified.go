package writer

import (
	"hash/maphash"
	"sync"
)

// maxVerifiedRows limits the set to about 20 MB.
const maxVerifiedRows = 1 << 20

var seed = maphash.MakeSeed()

// verifiedRows is the set of rows known to exist with counters far from their limits. Each flush causes its rows
// to be evicted, so without this set the next write to each row would reload it from MySQL.
//
// The set is valid while the log's verification token is unchanged, which Redis checks for every batch. The invalidator
// evicts the token on any change that could invalidate the set.
type verifiedRows struct {
	disabled bool // true if the cache has more than one log

	sync.Mutex
	token string
	rows  map[uint64]struct{}
}

// contains requires the caller to hold the lock.
func (v *verifiedRows) contains(key string) bool {
	_, ok := v.rows[maphash.String(seed, key)]
	return ok
}

// setToken records the verification token that Redis holds, and clears the set if the token has changed.
func (v *verifiedRows) setToken(token string) {
	v.Lock()
	defer v.Unlock()
	if token != v.token {
		v.token, v.rows = token, nil
	}
}

// newRecorder returns a function that adds a key unless the token has changed since this call. Read the row after
// this call, so that any change after the read invalidates the token.
func (v *verifiedRows) newRecorder() func(key string) {
	v.Lock()
	defer v.Unlock()
	token := v.token
	return func(key string) {
		v.Lock()
		defer v.Unlock()
		if v.disabled || v.token != token {
			return
		}
		if v.rows == nil || len(v.rows) == maxVerifiedRows {
			v.rows = map[uint64]struct{}{}
		}
		v.rows[maphash.String(seed, key)] = struct{}{}
	}
}
