name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13"]
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
      # CmdStan and the compiled models. A stored cache can't be added to, so new source gets a new key.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/bayesplug
          key: models-${{ matrix.python }}-${{ hashFiles('uv.lock') }}-${{ hashFiles('backends/**', 'core/**', 'plugins/**') }}
          restore-keys: models-${{ matrix.python }}-${{ hashFiles('uv.lock') }}-
      - run: make test
