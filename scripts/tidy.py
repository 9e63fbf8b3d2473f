"""Runs clang-tidy on the translation units of a finished Ninja build: `tidy.py BUILD [SOURCE...]`.

A unit that passed is skipped, in any clone, until a file that it includes or the checks change.
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fuser-tidy"
TIDY = "clang-tidy-22"


@dataclass(frozen=True)
class Unit:
    path: Path
    flags: list[str]
    sources: set[Path]  # the project's own files in it
    stamp: Path  # exists if it has passed


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@functools.cache
def installation_of(compiler: str) -> Path:
    """Where its standard library is. Clang would take the system's, which may be older."""
    return Path(subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True).strip()).resolve().parent


def describe(build: Path, command: str, version: bytes) -> Unit:
    compiler, *flags, _, target, _, path = shlex.split(command)  # COMPILER FLAGS... -o TARGET -c SOURCE
    flags.append(f"--gcc-install-dir={installation_of(compiler)}")
    listing = subprocess.check_output(["ninja", "-t", "deps", target], cwd=build, text=True)
    files = [(build / line.strip()).resolve() for line in listing.splitlines()[1:] if line]
    if not files:
        sys.exit(f"{target} is not built")
    key = version + " ".join(flags).replace(str(ROOT), "").encode()
    key += b"".join(map(digest, [ROOT / ".clang-tidy", *files]))
    sources = {file for file in files if file.is_relative_to(ROOT) and not file.is_relative_to(build)}
    sources -= {file for file in sources if "site-packages" in file.parts}
    return Unit(Path(path), flags, sources, PASSED / hashlib.sha256(key).hexdigest())


def passes(unit: Unit) -> bool:
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    command = [TIDY, *options, unit.path, "--", *unit.flags, "-Wno-unknown-warning-option", "-ferror-limit=0"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        unit.stamp.touch()
    else:
        print(result.stdout or result.stderr or f"clang-tidy crashed on {unit.path}", flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    chosen = {Path(source).resolve() for source in sys.argv[2:]}
    version = subprocess.check_output([TIDY, "--version"]).split(b"Host CPU")[0]
    PASSED.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    units = [describe(build, entry["command"], version) for entry in entries]
    units = [unit for unit in units if unit.sources & (chosen or unit.sources) and not unit.stamp.exists()]
    with ThreadPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        failures = list(pool.map(passes, units)).count(False)
    print(f"clang-tidy: {len(units)} units checked, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
