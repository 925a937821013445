version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usetesting
    - wastedassign
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
