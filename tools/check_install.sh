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

cat > layers.py <<'PYTHON'
import numpy as np

from singe_ptx import ops, weights

q, k, v = np.random.default_rng(0).standard_normal((3, 40, 64)).astype(np.float16)
shares = np.exp(q.astype(float) @ k.T / 8)
seen = ops.attention(*(each[None, :, None] for each in (q, k, v)))[0, :, 0]
assert np.allclose(seen, shares @ v / shares.sum(1, keepdims=True), atol=1e-2)
weight = weights.quantize(k, "int4", group=32)
assert np.allclose(ops.linear(q, weight), q @ weight.dequantize(np.float32).numpy().T, atol=0.1)
PYTHON

for environment in wheel git; do
    "$environment/bin/singe-ptx" demo
    "$environment/bin/singe-ptx" show matmul_bf16_f32 --ptx > kernel.ptx
    "$environment/bin/singe-ptx" lint --strict kernel.ptx
    "$environment/bin/python" layers.py
done
