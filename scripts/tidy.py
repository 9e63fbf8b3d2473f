"""Runs clang-tidy on the sources of a finished Ninja build: `tidy.py BUILD [SOURCE...]`.

Nearly all of clang-tidy's time goes to library headers, so sources with the same flags are first screened together, as
one translation unit. One that the screening complains of is then checked alone, since its private names may only have
clashed with a neighbour's. A source that passed is skipped, in any clone, until it, a header that it includes or the
checks change.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fuser-tidy"
TIDY = "clang-tidy-22"
# Clang cannot read GCC's precompiled headers.
PRECOMPILED = re.compile(r" (-fpch-preprocess|-Winvalid-pch|-include \S+cmake_pch.hxx)")
BLAME = re.compile(r"^(/.+?):\d+:\d+: (?:error: .*|note: .* requested here)$", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    stamp: Path  # exists if it has passed


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@functools.cache
def installation_of(compiler: str) -> Path:
    """Where its standard library is. Clang would take the system's, which may be older."""
    return Path(subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True).strip()).resolve().parent


def describe(build: Path, path: Path, command: str, version: bytes) -> Source:
    # COMPILER FLAGS... -o TARGET -c SOURCE
    compiler, *flags, _, target, _, _ = shlex.split(PRECOMPILED.sub("", command))
    flags.append(f"--gcc-install-dir={installation_of(compiler)}")
    listing = subprocess.check_output(["ninja", "-t", "deps", target], cwd=build, text=True)
    files = [build / line.strip() for line in listing.splitlines()[1:] if line]
    if not files:
        sys.exit(f"{target} is not built")
    key = version + " ".join(flags).replace(str(ROOT), "").encode()
    key += b"".join(map(digest, [ROOT / ".clang-tidy", *files]))
    return Source(path, tuple(flags), PASSED / hashlib.sha256(key).hexdigest())


def findings(path: Path, flags: tuple[str, ...]) -> str:
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    command = [TIDY, *options, path, "--", *flags, "-Wno-unknown-warning-option", "-ferror-limit=0"]
    result = subprocess.run(command, capture_output=True, text=True)
    return "" if result.returncode == 0 else result.stdout or result.stderr or f"clang-tidy crashed on {path}"


def screen(sources: list[Source]) -> list[Source]:
    """Those that must be checked alone."""
    if len(sources) == 1:
        return sources
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{source.path}"\n' for source in sources)
        unit.flush()
        found = findings(Path(unit.name), sources[0].flags)
    # A library's header is blamed on the source that instantiated it.
    blamed = {Path(file) for file in BLAME.findall(found) if Path(file).is_relative_to(ROOT)}
    if found and not (blamed and blamed <= {source.path for source in sources}):
        return sources  # any of them may include the header at fault
    for source in sources:
        if source.path not in blamed:
            source.stamp.touch()
    return [source for source in sources if source.path in blamed]


def passes(source: Source) -> bool:
    if found := findings(source.path, source.flags):
        print(found, flush=True)
    else:
        source.stamp.touch()
    return not found


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    chosen = {Path(source).resolve() for source in sys.argv[2:]}
    version = subprocess.check_output([TIDY, "--version"]).split(b"Host CPU")[0]
    PASSED.mkdir(parents=True, exist_ok=True)

    batches = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        is_ours = path.is_relative_to(ROOT) and not path.is_relative_to(build) and "site-packages" not in path.parts
        if is_ours and (path in chosen or not chosen):
            source = describe(build, path, entry["command"], version)
            if not source.stamp.exists():
                batches[path.relative_to(ROOT).parts[0], source.flags].append(source)

    with ThreadPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        screened = pool.map(screen, sorted(batches.values(), key=len, reverse=True))
        alone = [source for sources in screened for source in sources]
        failures = list(pool.map(passes, alone)).count(False)
    print(f"clang-tidy: {sum(map(len, batches.values()))} sources checked, {len(alone)} alone, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
