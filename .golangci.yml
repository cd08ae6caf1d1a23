version: "2"

run:
  build-tags: [all]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - gosec
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign

  settings:
    depguard:
      # Imports point one way: job, then queue, then runner, then everything else.
      rules:
        job:
          files: ["**/runner/job/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        queue:
          files: ["**/runner/queue/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/stintjobs/stint/runner$
              desc: queue is below runner
        core:
          files: ["**/runner/*.go", "**/runner/queue/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/jackc
              desc: a program that only enqueues links no Postgres driver
            - pkg: github.com/aws
              desc: a program that only enqueues links nothing from AWS
            - pkg: github.com/stintjobs/stint/runner/awslambda
              desc: the core knows no adapter
            - pkg: github.com/stintjobs/stint/runner/httpapi
              desc: the core knows no adapter
            - pkg: github.com/stintjobs/stint/idempotency
              desc: guards are built on the core
            - pkg: github.com/stintjobs/stint/fanout
              desc: fan-out is built on the core
            - pkg: github.com/stintjobs/stint/internal/local
              desc: local servers are for tests and tools
        functions:
          files: ["**/functions/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/stintjobs/stint/internal
              desc: users copy functions/ into their own module, where it must build
    errcheck:
      exclude-functions:
        - (*github.com/jackc/pgx/v5.Conn).Close
        - (github.com/jackc/pgx/v5.Tx).Rollback # deferred, and an error after Commit by design
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocritic:
      disabled-checks:
        - ifElseChain # taste
    gosec:
      excludes:
        - G104 # errcheck reports unchecked errors
        - G115 # flags every integer conversion, whatever the value's range
        - G404 # math/rand is for jitter and seeded tests; tokens come from crypto/rand
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true

  exclusions:
    presets:
      - std-error-handling # Close, Flush, os.Remove and the like
    rules:
      # Tests and development tools run programs, read files and call URLs that they chose themselves.
      - path: (_test\.go$|^internal/(local|cmd)/|^bench/|^scripts/)
        linters: [gosec]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/stintjobs/stint]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
