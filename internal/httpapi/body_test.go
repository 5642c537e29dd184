package httpapi

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSizeEstimateIgnoresPunctuationInStrings(t *testing.T) {
	const plain = `{"a":["xxxxxxxx",1]}`
	assert.Equal(t, decodingCopies*len(plain)+4*decodedTokenBytes, estimateDecodedSize([]byte(plain)))
	assert.Equal(t, estimateDecodedSize([]byte(plain)), estimateDecodedSize([]byte(`{"a":[",\",[:\\",1]}`)))
}
