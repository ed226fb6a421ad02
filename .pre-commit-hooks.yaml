- id: ipuopts-check
  name: ipuopts check
  description: Find what the IPU compiler would refuse in a config
  entry: ipuopts check --quiet
  language: python
  files: (^|/)(ipu[^/]*|configs?/.*)\.(ya?ml|json|config)$
  require_serial: true
