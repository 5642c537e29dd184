package mutation

import "slices"

// MaxSteps limits the steps of one row. Further writes merge into the last step of their kind.
const MaxSteps = 64

// Step is an edit that MySQL accepts or rejects as a whole.
type Step struct {
	Edit Edit
	// Order sorts the steps of different rows.
	Order int
}

// Steps are the writes to one row, merged so that a set which MySQL rejects fails no other write: each write that
// contains a set is a separate step, and all increment-only writes share one step.
type Steps []Step

// Add appends or merges a copy of e and returns the result. It reuses the backing array of s.
func (s Steps) Add(e Edit, order int) Steps {
	hasSet := e.HasSet()
	if !hasSet || len(s) >= MaxSteps {
		for i, step := range slices.Backward(s) {
			if step.Edit.HasSet() == hasSet {
				s[i].Edit = step.Edit.Merge(e)
				return s
			}
		}
	}
	return append(s, Step{slices.Clone(e), order})
}
