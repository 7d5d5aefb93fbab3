"""How the command ends: exit codes, full disks, closed pipes and Ctrl-C."""

import errno
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from mendelax.errors import InputError, optional_import
from mendelax.runtime import catalogue

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and pipes")
FULL = Path("/dev/full")
needs_full = pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")


def start(body, *arguments, **streams):
    """The real command, with `body` in place of the work."""
    code = f"""
import signal, sys, mendelax.cli as cli
from types import SimpleNamespace
from mendelax.runtime import catalogue
# A test run in the background hands down an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
def run(**options):
{body}
run.options = catalogue.plugins.options
catalogue.plugins = run
sys.exit(cli.main())
"""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen(
        [sys.executable, "-c", code, *(arguments or ["plugins"])], text=True, **streams
    )


def instead_of_plugins(monkeypatch, run):
    run.options = catalogue.plugins.options
    monkeypatch.setattr(catalogue, "plugins", run)


def failing(monkeypatch, error):
    def run():
        raise error

    instead_of_plugins(monkeypatch, run)


def test_an_incomplete_run_prints_its_table_and_exits_with_3(command, monkeypatch):
    rows = pl.DataFrame({"estimate": [0.5]})
    result = SimpleNamespace(printed=lambda _: rows, incomplete="1 of 2 files failed.")
    instead_of_plugins(monkeypatch, lambda: result)
    code, table, err = command("plugins")
    assert (code, table.rows()) == (3, [(0.5,)])
    assert err == "mendelax: incomplete: 1 of 2 files failed.\n"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "the temporary folder: No space"),
        (OSError(errno.EROFS, os.strerror(errno.EROFS), "results"), "results: Read-only"),
        (pl.exceptions.ComputeError(f"parquet: {os.strerror(errno.ENOSPC)}"), "No space left"),
        (MemoryError(), "Out of memory"),
        (RuntimeError("RESOURCE_EXHAUSTED: failed to allocate"), "Out of memory"),
    ],
)
def test_a_lack_of_room_is_one_message(command, monkeypatch, error, message):
    failing(monkeypatch, error)
    code, table, err = command("plugins")
    assert (code, table, err.count("\n")) == (2, None, 1)
    assert message in err


def test_a_fault_in_the_code_keeps_its_traceback(command, monkeypatch):
    failing(monkeypatch, ZeroDivisionError())
    with pytest.raises(ZeroDivisionError):
        command("plugins")


@needs_full
def test_a_full_standard_output_is_an_error():
    with FULL.open("w") as full:
        process = start("    return iter(['a\\n'])", stdout=full)
    (message,) = process.communicate()[1].splitlines()
    assert process.returncode == 2
    assert "Cannot write to standard output" in message


@posix
@pytest.mark.parametrize(
    ("body", "arguments", "code"),
    [
        ("    return iter(lambda: 'row\\n', None)", [], 0),
        ("    pass", ["--help"], 0),
        ("    return SimpleNamespace(printed=lambda _: iter('a'), incomplete='some')", [], 3),
        ("    raise cli.InputError('bad')", [], 2),
    ],
)
def test_a_closed_pipe_leaves_the_exit_code_alone(body, arguments, code):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(body, *arguments, stdout=writer, stderr=writer)
    os.close(writer)
    assert process.wait(60) == code


# Like XLA, this leaves the interpreter and takes no notice of signals.
BUSY = "hashlib.pbkdf2_hmac('sha256', b'', b'', 2_000_000_000)"
ON_A_WORKER = f"""
    import hashlib, multiprocessing, polars, tempfile, tqdm, concurrent.futures as futures
    multiprocessing.set_start_method("spawn")
    tqdm.tqdm(disable=True)
    with tempfile.TemporaryDirectory(dir=FOLDER), futures.ThreadPoolExecutor() as pool:
        pool.submit(lambda: print(flush=True) or {BUSY}).result()
"""
ON_THE_MAIN_THREAD = f"""
    import hashlib, threading
    threading.Timer(0.1, lambda: print(flush=True)).start()
    {BUSY}
"""
AS_ANOTHER_ERROR = """
    import time
    try:
        print(flush=True), time.sleep(600)
    except KeyboardInterrupt:
        raise ImportError from None
"""


@posix
@pytest.mark.parametrize(
    "body", [ON_A_WORKER, ON_THE_MAIN_THREAD, AS_ANOTHER_ERROR], ids=["worker", "main", "disguised"]
)
def test_ctrl_c_does_not_wait_for_the_work(tmp_path, body):
    process = start(body.replace("FOLDER", repr(str(tmp_path))))
    try:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30) == ("", "")
    finally:
        process.kill()
    assert process.returncode == 130
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_names_its_libraries_and_this_python(monkeypatch):
    monkeypatch.setitem(sys.modules, "pgenlib", None)
    with pytest.raises(InputError) as caught:
        optional_import("pgenlib", extra="pgen")
    *program, library = shlex.split(str(caught.value).partition("Run: ")[2])
    assert program == [sys.executable, "-m", "pip", "install"]
    assert library.startswith("pgenlib>=")
