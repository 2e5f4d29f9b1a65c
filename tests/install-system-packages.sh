#!/bin/sh
# Installs the Debian packages that some tests need. Where it cannot, those tests are skipped.
missing=""
for package in chromium dataset-fashion-mnist firefox-esr git iproute2 r-base-core; do
    dpkg -s "$package" >/dev/null 2>&1 || missing="$missing $package"
done
[ -z "$missing" ] && exit 0
[ "$(id -u)" = 0 ] && sudo="" || sudo="sudo -n"
if ! { $sudo apt-get update -qq &&
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
} >/dev/null; then
    echo "Could not install$missing. The tests that need them are skipped." >&2
fi
