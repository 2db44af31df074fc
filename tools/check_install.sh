#!/usr/bin/env bash
# Installs the package as users do, from a wheel and from git, each in a clean environment, and runs it there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv wheel
"${PYTHON:-python3}" -m venv git
wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
wheel/bin/pip install --quiet dist/*.whl
# A repository of its own, since a checkout may be shallow or an export.
mkdir repository
cp -R "$root"/{.gitignore,README.md,pyproject.toml,ptx,singe_ptx} repository
git -C repository init --quiet
git -C repository add --all
git -C repository -c user.name=check -c user.email=check@localhost commit --quiet --message "Check the install"
git/bin/pip install --quiet "git+file://$scratch/repository"

for environment in wheel git; do
    "$environment/bin/singe-ptx" demo
    "$environment/bin/singe-ptx" show matmul_bf16_f32 --ptx > kernel.ptx
    "$environment/bin/singe-ptx" lint --strict kernel.ptx
done
