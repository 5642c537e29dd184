// Package chaos tests Freshet's guarantees end to end. Writers and racing readers run while workers and servers are
// killed, paused, disconnected and failed over. After each round of faults, every key is compared with MySQL.
//
// The short run injects each fault of each topology once:
//
//	go test -tags all ./internal/testing/chaos
//
// A longer run repeats the faults until each topology has reached the given numbers of writes and faults:
//
//	go test -tags all -v -timeout 2h -parallel 3 ./internal/testing/chaos -seed 7 -writes 340000 -faults 68
//
// The seed fixes the order of faults and what each write does, but not how the
// processes are scheduled.
package chaos
