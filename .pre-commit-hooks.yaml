- id: ipuopts-check
  name: ipuopts check
  description: Find what the IPU compiler would refuse in a config
  entry: ipuopts check --quiet --skip-unrelated
  language: python
  files: (^|/)(ipu[^/]*|configs?/.*)\.(ya?ml|jsonc?|toml|config)$
  require_serial: true
