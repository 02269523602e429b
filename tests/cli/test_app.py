import io
import subprocess
import sys

import pytest

from cfprob import progress
from cfprob.cli import progress_bar
from cfprob.cli.app import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_has_help(capsys, name):
    assert main([]) == 0
    assert f"  {name} " in capsys.readouterr().out
    assert main([name, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"Usage: cfprob {name}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["aks"], "did you mean 'ask'"),
        (["ask"], "Missing argument"),
        (["ask", "m.scm", "E(y)", "--dta", "t.csv"], "--data"),
        (["ask", "m.scm", "E(y)", "--seed", "one"], "--seed"),
        (["ask", "absent.scm", "E(y)"], "no such file"),
    ],
)
def test_bad_input_exits_2_in_two_lines(capsys, arguments, cause):
    assert main(arguments) == 2
    output, errors = capsys.readouterr()
    assert output == "" and cause in errors and len(errors.splitlines()) <= 2


def test_help_imports_no_numerical_library():
    script = "import sys; from cfprob.cli.app import main; main(['ask', '-h']); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
@pytest.mark.parametrize(("quiet_seconds", "shown"), [(0, True), (3600, False)])
def test_progress_appears_on_stderr_only_for_long_work(monkeypatch, capsys, stream, quiet_seconds, shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress_bar, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(progress_bar, "LOG_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    with progress_bar.showing_progress():
        for _ in progress.track(range(3), "Sampling [/x]"):
            print("result")
    assert ("Sampling [/x]" in sys.stderr.getvalue()) is shown
    assert capsys.readouterr().out == "result\n" * 3
