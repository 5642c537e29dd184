package config

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// node is a YAML value with its aliases and merge keys resolved. A scalar is kept as text, so that
// the setting's Go type determines how `no`, `007` or `1.10` is parsed.
type node struct {
	kind    nodeKind
	line    int
	text    string
	quoted  bool
	entries []entry // children of a mapping or a list; list entries have empty keys

	nodeCount, byteCount, depth int // size of the subtree after alias expansion
}

type entry struct {
	key   string
	line  int
	value *node
}

type nodeKind uint8

const (
	nullNode nodeKind = iota
	scalarNode
	listNode
	mappingNode
)

const quoteHint = "quote a value that starts with * & ! @ % | > { or [, or that holds `: ` or ` #`"

var (
	keyPrefixRegexp = regexp.MustCompile(`^[\pL\pN_.$*{}<-]{0,80}`)
	// sourceQuoteRegexp matches the end of a parser message, which quotes the file and could hold a secret.
	sourceQuoteRegexp = regexp.MustCompile(`(?s)(: |["'\[]).*`)
)

// parseTree parses data as one YAML document. The result is invalid if it adds to problems.
func parseTree(data []byte, problems *problemList) *node {
	text, ok := decodeUTF8(data, problems)
	if !ok {
		return nil
	}
	tokens := lexer.Tokenize(text)
	if line, message := checkLimits(tokens); message != "" {
		problems.add(line, "%s", message)
		return nil
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		reportSyntaxError(err, text, problems)
		return nil
	}
	documents := slices.DeleteFunc(file.Docs, func(d *ast.DocumentNode) bool {
		return d.Body == nil || d.Body.Type() == ast.DirectiveType
	})
	switch len(documents) {
	case 0:
		problems.add(1, "the file is empty; it needs `mysql`, `redis` and `caches`")
	case 1:
		b := treeBuilder{problems: problems, anchors: map[string]*node{}}
		return b.buildNode(documents[0].Body)
	default:
		problems.add(getLineNumber(documents[1].Body), "a second YAML document starts here; remove the --- above")
	}
	return nil
}

func decodeUTF8(data []byte, problems *problemList) (string, bool) {
	if len(data) > maxFileSize {
		problems.add(1, "the file is larger than %d MB", maxFileSize>>20)
		return "", false
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data) // invalid bytes become U+FFFD
	data = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)))
	if offset := bytes.IndexAny(data, "\uFFFD\x00"); offset >= 0 {
		problems.add(1+bytes.Count(data[:offset], []byte("\n")), "this is not UTF-8 text; save the file as UTF-8")
		return "", false
	}
	return string(data), true
}

func reportSyntaxError(err error, text string, problems *problemList) {
	line, message := 1, "cannot be parsed"
	if failure, ok := errors.AsType[yaml.Error](err); ok && failure.GetToken() != nil {
		line, message = failure.GetToken().Position.Line, sourceQuoteRegexp.ReplaceAllString(failure.GetMessage(), "")
	}
	message = strings.TrimSpace(message)
	if message == "" || message == "found character" {
		message = "a character is missing or unexpected"
	}
	hint := "check the indentation, and " + quoteHint
	if lines := strings.Split(text, "\n"); line >= 1 && line <= len(lines) {
		switch source := lines[line-1]; {
		case strings.HasPrefix(source, "```"):
			hint = "remove the ``` lines, which are Markdown"
		case strings.ContainsAny(source, "\t\u00a0"):
			hint = "indent with plain spaces, not tabs or no-break spaces"
		case strings.Contains(source, "${") && strings.Contains(source, "["):
			hint = `inside [ ], write "${VAR}" in quotes`
		}
	}
	problems.add(line, "not valid YAML: %s; %s", message, hint)
}

func getLineNumber(n ast.Node) int {
	if t := n.GetToken(); t != nil {
		return t.Position.Line
	}
	return 1
}

type treeBuilder struct {
	problems *problemList
	anchors  map[string]*node
	tooLarge bool
}

func (b *treeBuilder) buildNode(source ast.Node) *node {
	if source == nil {
		return &node{}
	}
	n := &node{line: getLineNumber(source), nodeCount: 1}
	switch source := source.(type) {
	case *ast.AnchorNode:
		n = b.buildNode(source.Value)
		b.anchors[source.Name.GetToken().Value] = n
	case *ast.AliasNode:
		if target := b.anchors[source.Value.GetToken().Value]; target != nil {
			return target
		}
		b.problems.add(n.line, "* starts an alias, and no anchor above has that name; put the value in quotes")
	case *ast.MappingNode:
		b.buildMapping(n, source.Values)
	case *ast.SequenceNode:
		n.kind = listNode
		for _, item := range source.Values {
			value := b.buildNode(item)
			b.appendEntry(n, entry{line: value.line, value: value})
		}
	case *ast.NullNode:
	case *ast.LiteralNode:
		n.kind, n.text, n.quoted = scalarNode, source.Value.Value, true
	case *ast.TagNode, *ast.MappingKeyNode:
		b.problems.add(n.line, "YAML's ! tags and ? keys are not supported; put the value in quotes")
	default:
		t := source.GetToken()
		n.kind, n.text, n.quoted = scalarNode, t.Value, t.Type == token.SingleQuoteType || t.Type == token.DoubleQuoteType
	}
	n.byteCount = max(n.byteCount, len(n.text))
	return n
}

func (b *treeBuilder) buildMapping(n *node, pairs []*ast.MappingValueNode) {
	n.kind = mappingNode
	firstLine := map[string]int{}
	var merged []entry
	for _, pair := range pairs {
		key, value := b.buildNode(pair.Key), b.buildNode(pair.Value)
		name := strings.TrimSpace(key.text)
		switch {
		case pair.Key.IsMergeKey() && value.kind == listNode:
			merged = append(merged, value.entries...)
		case pair.Key.IsMergeKey():
			merged = append(merged, entry{line: key.line, value: value})
		case name == "":
			b.problems.add(key.line, "a name is missing before the colon; %s", quoteHint)
		case firstLine[name] > 0:
			b.problems.add(key.line, "%s is already set on line %d", redactKey(name), firstLine[name])
		default:
			firstLine[name] = key.line
			b.appendEntry(n, entry{name, key.line, value})
		}
	}
	for _, source := range merged {
		if source.value.kind != mappingNode {
			b.problems.add(source.line, "<< needs an alias of a mapping, or a list of them")
			continue
		}
		for _, e := range source.value.entries {
			if b.tooLarge {
				return
			}
			if firstLine[e.key] == 0 {
				firstLine[e.key] = e.line
				b.appendEntry(n, e)
			}
		}
	}
}

// appendEntry adds e to n and checks the size of n after alias expansion, so that a few lines of
// nested aliases cannot expand to a huge tree.
func (b *treeBuilder) appendEntry(n *node, e entry) {
	if b.tooLarge {
		return
	}
	n.entries = append(n.entries, e)
	n.nodeCount += e.value.nodeCount
	n.byteCount += len(e.key) + e.value.byteCount
	n.depth = max(n.depth, e.value.depth+1)
	if n.nodeCount > maxNodes || n.byteCount > maxFileSize || n.depth > maxDepth {
		b.tooLarge = true
		b.problems.add(e.line, "with its aliases expanded, the file is over %d values, %d MB or %d levels", maxNodes, maxFileSize>>20, maxDepth)
	}
}
