"""Runs clang-tidy on the sources of a finished Ninja build: `tidy.py BUILD [SOURCE...]`.

A source that passed is skipped, in any clone, until it, a header that it includes or the checks change.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fuser-tidy"


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def content_key(build: Path, command: str, version: bytes) -> str:
    target = command.split(" -o ")[1].split()[0]
    listing = subprocess.check_output(["ninja", "-t", "deps", target], cwd=build, text=True)
    files = [build / line.strip() for line in listing.splitlines()[1:] if line]
    if not files:
        sys.exit(f"{target} is not built")
    flags = command.replace(str(ROOT), "").encode()
    return hashlib.sha256(version + flags + b"".join(map(digest, [ROOT / ".clang-tidy", *files]))).hexdigest()


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    chosen = {Path(source).resolve() for source in sys.argv[2:]}
    version = subprocess.check_output(["clang-tidy", "--version"]).split(b"Host CPU")[0]
    PASSED.mkdir(parents=True, exist_ok=True)

    pending = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        is_ours = (
            source.is_relative_to(ROOT) and not source.is_relative_to(build) and "site-packages" not in source.parts
        )
        if is_ours and (source in chosen or not chosen):
            stamp = PASSED / content_key(build, entry["command"], version)
            if not stamp.exists():
                pending.append((source, stamp))

    def check(source: Path, stamp: Path) -> bool:
        command = ["clang-tidy", "--quiet", "-p", build, "--extra-arg=-Wno-unknown-warning-option", source]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda job: check(*job), pending)).count(False)
    print(f"clang-tidy: {len(pending)} sources checked, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
