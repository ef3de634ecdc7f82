- id: gate-check
  name: gate check
  description: Audit changed data files against their contracts.
  entry: gate check
  language: python
  files: (?i)\.(csv|tsv|jsonl|ndjson|parquet|arrow|xlsx)(\.(gz|zst|bz2|xz|zip))?$
  # Files of one delivery must reach the same process.
  require_serial: true
- id: gate-lint
  name: gate lint
  description: Load the contracts and check them against each other.
  entry: gate lint
  language: python
  files: (^|/)contracts/.*\.ya?ml$
  pass_filenames: false
