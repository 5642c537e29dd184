package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/redis/go-redis/v9"
)

// sentinels finds the master of a Sentinel deployment. Its methods are no-ops on a nil receiver.
type sentinels struct {
	masterName string
	clients    []*redis.SentinelClient
}

func newSentinels(o *redis.FailoverOptions) *sentinels {
	s := &sentinels{masterName: o.MasterName}
	for _, addr := range o.SentinelAddrs {
		s.clients = append(s.clients, redis.NewSentinelClient(&redis.Options{
			Addr: addr, Password: o.SentinelPassword, TLSConfig: o.TLSConfig,
			DialTimeout: dialTimeout, DialerRetries: 1, ReadTimeout: dialTimeout, MaxRetries: -1,
		}))
	}
	return s
}

// findMaster returns the address reported by the most sentinels, so that one sentinel partitioned with
// the old master cannot decide. It returns once a majority agrees, because the remaining sentinels may
// be unreachable; their requests time out in the background.
func (s *sentinels) findMaster(ctx context.Context) (string, error) {
	if s == nil {
		return "", nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addrs, failures := make([]string, len(s.clients)), make([]error, len(s.clients))
	answered := make(chan int, len(s.clients))
	for i, client := range s.clients {
		go func() {
			reply, err := client.GetMasterAddrByName(ctx, s.masterName).Result()
			failures[i] = err
			if err == nil {
				addrs[i] = net.JoinHostPort(reply[0], reply[1])
			}
			answered <- i
		}()
	}
	votes := map[string]int{}
	for range s.clients {
		if addr := addrs[<-answered]; addr != "" {
			votes[addr]++
			if votes[addr] > len(s.clients)/2 {
				return addr, nil
			}
		}
	}
	var best string
	for _, addr := range addrs { // in configuration order, so that ties are deterministic
		if votes[addr] > votes[best] {
			best = addr
		}
	}
	if best == "" {
		return "", fmt.Errorf("no sentinel knows the master %q: %w", s.masterName, errors.Join(failures...))
	}
	return best, nil
}

// confirmMaster returns an error unless a sentinel that reports addr as the master can reach a quorum.
// Without one, the sentinels beyond a network partition may have promoted a replica.
func (s *sentinels) confirmMaster(ctx context.Context, addr string) error {
	if s == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	confirmed := make(chan bool, len(s.clients))
	for _, client := range s.clients {
		go func() {
			quorum := client.CkQuorum(ctx, s.masterName).Err()
			named, err := client.GetMasterAddrByName(ctx, s.masterName).Result()
			confirmed <- err == nil && net.JoinHostPort(named[0], named[1]) == addr && !lacksQuorum(quorum)
		}()
	}
	for range s.clients {
		if <-confirmed {
			return nil
		}
	}
	return errors.New("the Redis master has no replica, and its sentinels have no quorum, so it may have been replaced")
}

// lacksQuorum interprets the error of CKQUORUM. An ACL denial does not count as a lost quorum.
func lacksQuorum(err error) bool { return err != nil && !redis.IsPermissionError(err) }

func (s *sentinels) close() {
	if s != nil {
		for _, client := range s.clients {
			client.Close()
		}
	}
}

// ConfirmMaster returns an error if Redis has sentinels, and they may have replaced the master at addr.
func (p *Pool) ConfirmMaster(ctx context.Context, addr string) error {
	return p.sentinels.confirmMaster(ctx, addr)
}
