package schema

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"
	"golang.org/x/text/unicode/norm"
)

const (
	// weightBlockSize is how many characters' weights one query reads.
	weightBlockSize = 256
	asciiLetters    = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

	// The Unicode collation algorithm gives each level its own range of weights.
	minPrimaryWeight, minSecondaryWeight = 0x200, 0x20
)

// Collator folds text so that texts which are equal under a collation have the same folded form. It supports
// any collation, because it reads the weights from the server, one block of characters at a time on first
// use. It is not safe for concurrent use.
type Collator struct {
	db      sqlx.QueryerContext
	column  *Column
	timeout time.Duration // of each query

	blocks map[rune][]string // the weights of each character, by its block
	// contractions are pairs that may have a weight of their own: two letters, as "aa" in
	// Danish, or a letter and a combining mark that compose.
	contractions map[string]string
	padding      levels // the weight of a space, if trailing spaces do not count
	multiLevel   bool   // accents or letter case are compared after all the letters
	buffer       levels
}

// levels holds the weights of letters, of accents and of letter case.
type levels [3][]byte

// NewCollator returns a Collator for the column's collation. It does no I/O.
func NewCollator(db sqlx.QueryerContext, column *Column, timeout time.Duration) *Collator {
	return &Collator{db: db, column: column, timeout: timeout, contractions: map[string]string{}}
}

// AppendFolded appends the folded form of text to dst.
func (c *Collator) AppendFolded(ctx context.Context, dst []byte, text string) ([]byte, error) {
	if c.blocks == nil {
		if err := c.readRules(ctx); err != nil {
			return nil, err
		}
	}
	for i := range c.buffer {
		c.buffer[i] = c.buffer[i][:0]
	}
	for text != "" {
		weight, size, err := c.getNextWeight(ctx, text)
		if err != nil {
			return nil, err
		}
		c.appendWeight(&c.buffer, weight)
		text = text[size:]
	}
	for i, level := range c.buffer {
		for len(c.padding[i]) > 0 && bytes.HasSuffix(level, c.padding[i]) {
			level = level[:len(level)-len(c.padding[i])]
		}
		dst = append(append(dst, level...), 0, 0)
	}
	return dst, nil
}

// getNextWeight returns the weight of the character or contraction that text starts
// with, and its size in bytes.
func (c *Collator) getNextWeight(ctx context.Context, text string) (weight string, size int, err error) {
	r, size := utf8.DecodeRuneInString(text)
	next, nextSize := utf8.DecodeRuneInString(text[size:])
	pair := text[:size+nextSize]
	if weight, ok := c.contractions[pair]; ok {
		return weight, len(pair), nil
	}
	if next >= utf8.RuneSelf && unicode.IsMark(next) && utf8.RuneCountInString(norm.NFC.String(pair)) == 1 {
		weights, err := c.readWeights(ctx, []string{pair})
		if err != nil {
			return "", 0, err
		}
		c.contractions[strings.Clone(pair)] = weights[0]
		return weights[0], len(pair), nil
	}
	block := c.blocks[r/weightBlockSize]
	if block == nil {
		if block, err = c.readBlock(ctx, r/weightBlockSize); err != nil {
			return "", 0, err
		}
		c.blocks[r/weightBlockSize] = block
	}
	return block[r%weightBlockSize], size, nil
}

// appendWeight splits weight by level, and appends the parts to dst. MySQL puts a zero between two levels.
// MariaDB does not, so there the range of a weight determines its level.
func (c *Collator) appendWeight(dst *levels, weight string) {
	if !c.multiLevel {
		dst[0] = append(dst[0], weight...)
		return
	}
	level := 0
	for unit := range slices.Chunk([]byte(weight), 2) {
		switch value := DecodeBits(unit); {
		case value == 0:
			level = min(level+1, 2)
			continue
		case value < minSecondaryWeight:
			level = 2
		case value < minPrimaryWeight:
			level = max(level, 1)
		}
		dst[level] = append(dst[level], unit...)
	}
}

// readRules reads the first block of weights, and detects the collation's padding, levels and contractions.
func (c *Collator) readRules(ctx context.Context) error {
	results, err := c.selectRow(ctx, []string{c.getLiteral("a") + " = " + c.getLiteral("a "), c.getWeightSQL("12")})
	if err != nil {
		return err
	}
	first, err := c.readBlock(ctx, 0)
	if err != nil {
		return err
	}
	c.padding, c.multiLevel = levels{}, results[1] != first['1']+first['2']
	if results[0] == "1" {
		c.appendWeight(&c.padding, first[' '])
	}
	if c.column.getCollationComparison() == tailored {
		if err := c.readContractions(ctx, first); err != nil {
			return err
		}
	}
	c.blocks = map[rune][]string{0: first}
	return nil
}

func (c *Collator) readContractions(ctx context.Context, first []string) error {
	var pairs []string
	for _, a := range asciiLetters {
		for _, b := range asciiLetters {
			pairs = append(pairs, string(a)+string(b))
		}
	}
	for chunk := range slices.Chunk(pairs, weightBlockSize) {
		weights, err := c.readWeights(ctx, chunk)
		if err != nil {
			return err
		}
		for i, pair := range chunk {
			var combined, separate levels
			c.appendWeight(&combined, weights[i])
			c.appendWeight(&separate, first[pair[0]])
			c.appendWeight(&separate, first[pair[1]])
			if !slices.EqualFunc(combined[:], separate[:], bytes.Equal) {
				c.contractions[pair] = weights[i]
			}
		}
	}
	return nil
}

func (c *Collator) readBlock(ctx context.Context, block rune) ([]string, error) {
	characters := make([]string, weightBlockSize)
	for i := range rune(weightBlockSize) {
		characters[i] = string(block*weightBlockSize + i)
	}
	return c.readWeights(ctx, characters)
}

func (c *Collator) readWeights(ctx context.Context, texts []string) ([]string, error) {
	expressions := make([]string, len(texts))
	for i, text := range texts {
		expressions[i] = c.getWeightSQL(text)
	}
	return c.selectRow(ctx, expressions)
}

func (c *Collator) getWeightSQL(text string) string {
	return "WEIGHT_STRING(" + c.getLiteral(text) + ")"
}

// getLiteral returns SQL for text under the collation. A character that the charset lacks becomes a question
// mark, which only makes more texts equal.
func (c *Collator) getLiteral(text string) string {
	return fmt.Sprintf("CONVERT(_utf8mb4 X'%x' USING %s) COLLATE %s", text, Quote(c.column.Charset), Quote(c.column.Collation))
}

// selectRow returns the value of each expression, and "" for NULL.
func (c *Collator) selectRow(ctx context.Context, expressions []string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	cells, targets := make([][]byte, len(expressions)), make([]any, len(expressions))
	for i := range cells {
		targets[i] = &cells[i]
	}
	if err := c.db.QueryRowxContext(ctx, "SELECT "+strings.Join(expressions, " AS w, ")+" AS w").Scan(targets...); err != nil {
		return nil, fmt.Errorf("reading the weights of collation %s from MySQL: %w", c.column.Collation, err)
	}
	values := make([]string, len(cells))
	for i, cell := range cells {
		values[i] = string(cell)
	}
	return values, nil
}
