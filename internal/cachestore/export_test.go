package cachestore

const (
	MarkerMissing       = markerMissing
	MarkerRecent        = markerRecent
	MarkerRecentMissing = markerRecentMissing
	CopyPrefix          = staleCopyPrefix
	StagingPrefix       = stagingPrefix
	MinStagedSize       = minStagedSize
)

var BuildAuxKey = buildAuxKey

func (l Lease) Token() string { return l.token }
