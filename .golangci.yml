version: "2"

run:
  build-tags: [all, root]
  allow-parallel-runners: true

linters:
  default: standard
  enable: [errorlint, misspell, revive, unconvert]
  settings:
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,*testing.B,testing.TB" }]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: time-naming
        - name: var-naming
    staticcheck:
      # ST1005: errors may begin with a name such as Redis, and end in a sentence of advice.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1020, -ST1021, -ST1022, -QF*]
  exclusions:
    presets: [std-error-handling] # Close, Flush, Fprint, os.Remove and the like
    rules:
      - linters: [errcheck]
        text: "Rollback"

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
