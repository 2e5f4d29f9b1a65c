#!/bin/sh
# Lints and type-checks every ES module.
set -e
if ! command -v npm >/dev/null; then
    echo "Skipped the checks of JavaScript. Install Node.js 20 or newer, with npm." >&2
    [ -z "$CI" ]
    exit
fi
if ! [ node_modules/.package-lock.json -nt package-lock.json ]; then
    npm ci --silent --no-audit --no-fund
fi
npm run --silent lint
