#!/usr/bin/env bash
# Writes .env, with a random value for each secret that compose.yaml needs. One that is already there stays.
set -euo pipefail
cd "$(dirname "$0")"
touch .env && chmod 600 .env
[[ -z $(tail -c 1 .env) ]] || echo >>.env
# The name prefixes the volumes. By default it would be this folder's, which other projects may share.
grep -q '^COMPOSE_PROJECT_NAME=' .env || echo COMPOSE_PROJECT_NAME=boldcast >>.env
grep -oE '[A-Z_]+:\?' compose.yaml | tr -d ':?' | while read -r name; do
    grep -q "^$name=." .env || echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >>.env
done
echo "The passwords are in $PWD/.env."
