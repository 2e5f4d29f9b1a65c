#!/bin/sh
# Installs XGBoost 1.7 beside the environment. conda-forge's build is 15 MB, and PyPI's 200 MB.
set -e
prefix=$PWD/.venv-xgboost-1.7
if ! [ -e "$prefix/lib/libxgboost.so" ]; then
    if ! micromamba create -q -y -p "$prefix" --no-deps -c conda-forge \
        'py-xgboost=1.7.6=cpu_py311*' 'libxgboost=1.7.6=cpu*' >/dev/null; then
        echo "The test of XGBoost 1.7 will be skipped. Install micromamba for it." >&2
        [ -z "$CI" ]
        exit
    fi
fi
