"""Command lines for bubblewrap. A jail starts empty, and sees only the folders that are named."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from wakelog.adapters.host import Host
from wakelog.adapters.sandbox.processes import run_process

MB = 1024 * 1024
HOME = "/tmp"
PROBE_TIMEOUT_S = 30

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store")
_ETC = ("alternatives", "ld.so.cache", "localtime", "fonts", "mime.types")
_ETC_FOR_NETWORK = ("resolv.conf", "hosts", "nsswitch.conf", "passwd", "ssl/certs", "ssl/cert.pem")
_TRUST_STORES = ("pki/tls/certs", "pki/ca-trust", "ca-certificates")


def private_paths(host: Host) -> list[Path]:
    """What no jail may see, even where it lies inside a folder such as /usr."""
    paths = [host.folder.path, host.config.folder, host.config.path, Path.home()]
    return [path.resolve() for path in paths if path]


def python_paths() -> list[Path]:
    """This interpreter and its packages, without whatever else shares a folder with them."""
    program = Path(sys.executable)
    linked = [program.parent / program.readlink()] if program.is_symlink() else []
    roots = {
        Path(sys.prefix),
        Path(sys.base_prefix),
        *(p.parent.parent for p in (*linked, program.resolve())),
    }
    return [root / part for root in sorted(roots) for part in ("bin", "lib", "lib64", "pyvenv.cfg")]


def jail(
    readable: Iterable[Path],
    private: Sequence[Path],
    *,
    network: bool = False,
    tmp_bytes: int = 256 * MB,
    more: Sequence[str] = (),
) -> list[str]:
    """The start of a command line. `more` is further options, such as folders that it may write."""
    etc = (*_ETC, *_ETC_FOR_NETWORK, *_TRUST_STORES) if network else _ETC
    wanted = [*(Path("/", name) for name in _SYSTEM), *(Path("/etc", name) for name in etc), *readable]
    shown = [path for path in dict.fromkeys(wanted) if path.exists()]
    mounts = [(path, ["--ro-bind", str(path), str(path)]) for path in shown]
    masks = {
        path / hidden.relative_to(real): hidden.is_dir()
        for path in shown
        for hidden in private
        if hidden.is_relative_to(real := path.resolve()) and hidden.exists()
    }
    for path, is_folder in masks.items():
        cover = ["--size", str(MB), "--tmpfs"] if is_folder else ["--ro-bind", "/dev/null"]
        mounts.append((path, [*cover, str(path)]))
    sized = ["--size", str(tmp_bytes), "--tmpfs"]
    return [
        shutil.which("bwrap") or "bwrap",
        *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent"),
        *("--hostname", "sandbox", *(["--share-net"] if network else [])),
        *("--proc", "/proc", "--dev", "/dev", *sized, "/dev/shm", *sized, "/tmp"),
        # Outer folders first, so that the innermost rule wins.
        *(word for _, words in sorted(mounts, key=lambda mount: len(mount[0].parts)) for word in words),
        *more,
        *("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
    ]


async def why_no_jail(command: Sequence[str]) -> str:
    """Try a harmless jailed command. Gives what went wrong, or nothing."""
    if shutil.which("bwrap") is None:
        return "bubblewrap (bwrap) is not installed. It is for Linux, and must be 0.8 or later."
    try:
        ran = await run_process(command, env={"PATH": "/usr/bin:/bin"}, timeout_s=PROBE_TIMEOUT_S)
    except OSError as error:
        return f"bubblewrap cannot be started: {error.strerror}."
    return "" if ran.ok else f"bubblewrap does not work here: {ran.stopped or ran.output.strip()[:500]}"
