package httpapi

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/freshet-cache/freshet/internal/budget"
)

const (
	// maxBodyBytes limits the size of a request body.
	maxBodyBytes = 1 << 20
	// firstBodyBytes is the initial buffer size for a body of unknown length.
	firstBodyBytes = 16 << 10
	// Decoding takes about decodingCopies of a body, and decodedTokenBytes for each
	// member, element and container.
	decodingCopies, decodedTokenBytes = 4, 128
)

var errBodyTooLarge = newAPIError(http.StatusRequestEntityTooLarge, "too_large", fmt.Sprintf("the body is larger than %d bytes", maxBodyBytes))

// readBody decodes a request's JSON, with numbers as json.Number.
func readBody(w http.ResponseWriter, r *http.Request, into any) error {
	account := getAccount(w)
	body, err := readAllWithin(account, r)
	if err == nil {
		err = account.Reserve(estimateDecodedSize(body))
	}
	if errors.Is(err, errBodyTooLarge) || errors.Is(err, budget.ErrExhausted) || errors.Is(err, budget.ErrTooLarge) {
		return err
	}
	if err == nil {
		err = decodeStrictJSON(body, into)
	}
	if err != nil {
		return newAPIError(http.StatusBadRequest, "bad_request", "the body is not the JSON expected: "+err.Error())
	}
	return nil
}

// readAllWithin reads a request's body, and reserves each buffer before it is allocated.
func readAllWithin(account *budget.Account, r *http.Request) (body []byte, err error) {
	if r.ContentLength > maxBodyBytes {
		return nil, errBodyTooLarge
	}
	capacity := int(r.ContentLength) + 1 // the extra byte is for the read that returns EOF
	if r.ContentLength < 0 {
		capacity = firstBodyBytes
	}
	for ; len(body) <= maxBodyBytes; capacity = min(2*capacity, maxBodyBytes+1) {
		if err := account.Reserve(capacity - cap(body)); err != nil {
			return nil, err
		}
		body = append(make([]byte, 0, capacity), body...)
		for len(body) < capacity {
			n, err := r.Body.Read(body[len(body):capacity])
			body = body[:len(body)+n]
			if errors.Is(err, io.EOF) && len(body) <= maxBodyBytes {
				return body, nil
			} else if err != nil && len(body) <= maxBodyBytes {
				return nil, err
			}
		}
	}
	return nil, errBodyTooLarge
}

// estimateDecodedSize returns the bytes that decoding body may allocate.
func estimateDecodedSize(body []byte) int {
	tokenCount, inString := 0, false
	for i := 0; i < len(body); i++ {
		switch b := body[i]; {
		case b == '"':
			inString = !inString
		case b == '\\':
			i++
		case !inString && (b == '{' || b == '[' || b == ',' || b == ':'):
			tokenCount++
		}
	}
	return decodingCopies*len(body) + decodedTokenBytes*tokenCount
}

// decodeOptions match field names in any letter case, and decode numbers without rounding.
var decodeOptions = json.JoinOptions(
	json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true), jsonv1.MatchCaseSensitiveDelimiter(true),
	json.WithUnmarshalers(json.UnmarshalFromFunc(decodeAny)),
)

// decodeAny decodes one value, with numbers as jsonv1.Number. It leaves containers to the v1 decoder,
// because recursing through this unmarshaler would double the stack for a deeply nested value.
func decodeAny(decoder *jsontext.Decoder, value *any) error {
	if decoder.PeekKind() == '"' {
		return errors.ErrUnsupported // selects the default unmarshaler
	}
	raw, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	if raw.Kind() == '0' {
		*value = jsonv1.Number(raw)
		return nil
	}
	nested := jsonv1.NewDecoder(bytes.NewReader(raw))
	nested.UseNumber()
	return nested.Decode(value)
}

var kindNames = map[jsontext.Kind]string{'{': "object", '[': "array", '"': "string", '0': "number", 't': "bool", 'f': "bool"}

// decodeStrictJSON decodes the single JSON value in body. It rejects unknown members, duplicate members
// and invalid Unicode, with errors that name no Go types.
func decodeStrictJSON(body []byte, into any) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	err := json.UnmarshalDecode(decoder, into, decodeOptions)
	syntaxErr, isSyntaxErr := errors.AsType[*jsontext.SyntacticError](err)
	semanticErr, isSemanticErr := errors.AsType[*json.SemanticError](err)
	switch {
	case isSyntaxErr && errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("%q is given more than once", syntaxErr.JSONPointer.LastToken())
	case isSyntaxErr && jsontext.Value(body).IsValid(jsontext.AllowInvalidUTF8(true)):
		return errors.New("a string is not valid Unicode; send UTF-8")
	case isSyntaxErr:
		return syntaxErr
	case isSemanticErr && errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("unknown field %q", semanticErr.JSONPointer.LastToken())
	case isSemanticErr:
		return fmt.Errorf("the %s near byte %d has the wrong type", kindNames[semanticErr.JSONKind], semanticErr.ByteOffset)
	case err != nil:
		return err
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("more follows the first value")
	}
	return nil
}
