name: IPU configs
on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install ./third_party/ipuopts  # your copy of it, or its git URL
      - run: ipuopts check configs --strict --format github

  trace:
    needs: check
    runs-on: ubuntu-latest  # it needs torch and the script's own packages, and no SDK
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install "./third_party/ipuopts[torch]" -r requirements.txt
      # The training model, then the validation model. What follows train.py is the script's own.
      - run: ipuopts trace --compiles 2 --strict --format github train.py --config configs/train.yaml

  compile:
    needs: trace
    runs-on: self-hosted  # with the Poplar SDK and PopTorch; it needs no IPU
    steps:
      - uses: actions/checkout@v6
      - run: pip install ./third_party/ipuopts
      - run: |
          source "$POPLAR_SDK/enable"
          ipuopts compile configs --model my_models:build --jobs 2 --timeout 3600 --format junit > compile.xml
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: compile
          path: |
            compile.xml
            ipuopts-logs
