"""The shell, in a real terminal of 60 columns."""

import os
import subprocess
import time
import unicodedata
from pathlib import Path

import pytest
from conftest import BINARY


class Terminal:
    def __init__(self):
        self.tmux(
            "new-session", "-d", "-x", "60", "-y", "40", "env", "TAMIS_HISTORY=history", BINARY
        )
        self.sees("tamis>")

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", "socket", *words]
        return subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C.UTF-8"})

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.tmux("send-keys", "-H", *(f"{byte:x}" for byte in text.encode()))

    def sees(self, text):
        for _ in range(600):
            if text in (screen := self.tmux("capture-pane", "-p")):
                return screen
            time.sleep(0.05)
        raise AssertionError(f"{text!r} is not in:\n{screen}")

    def enter(self, text, answer):
        """Gives the screen, on which there is just this entry."""
        self.press("C-l")
        self.type(text + "\r")
        self.sees(answer)
        return self.sees("\ntamis>\n")


@pytest.fixture
def terminal(trades):
    terminal = Terminal()
    yield terminal
    terminal.tmux("kill-server")


def width(line):
    return sum(1 + (unicodedata.east_asian_width(character) == "W") for character in line)


def test_a_table_fits_the_terminal_and_a_wide_row_turns_vertical(terminal):
    screen = terminal.enter("SELECT repeat(note, 30) AS note, amount\rFROM trade;", "2 rows in")
    assert {width(line) for line in screen.splitlines() if line.startswith(tuple("│┌└"))} == {60}
    assert "g │ 7" in terminal.enter("SELECT 1 a, 2 b, 3 c, 4 d, 5 e, 6 f, 7 g;", "row 1")
    terminal.enter("format vertical", "vertical")
    terminal.enter("timing off", "off")
    assert "rows in" not in terminal.enter("SELECT amount FROM trade ORDER BY 1;", "amount │ 99.50")


@pytest.mark.parametrize("name", ["table", "vertical", "tsv", "csv", "jsonl"])
def test_control_characters_are_shown_and_not_obeyed(terminal, name):
    terminal.enter(f"format {name}", name)
    assert "2Jend" in terminal.enter(r"SELECT concat('\033[2J', 'end\u009b') AS x;", r"end\u{9b}")


def test_tab_completes_keywords_tables_columns_functions_and_settings(terminal):
    for typed, whole in [
        ("SELE", "SELECT"),
        ("SELECT 1 FROM tr", "FROM trade"),
        ("SELECT t.amo", "t.amount"),
        ("SELECT get_js", "get_json_object("),
        ("SET tamis.pa", "tamis.page_rows"),
    ]:
        terminal.type(typed + "\t")
        terminal.sees(whole)
        terminal.press("C-u")


def test_ctrl_c_cancels_a_query_that_shows_progress_and_keeps_the_shell(terminal):
    terminal.type("SELECT max(a.value * b.value % 7) FROM range(1000000) a, range(100000000) b;\r")
    terminal.sees("reading [")
    terminal.press("C-c")
    terminal.sees("cancelled")
    terminal.enter("SELECT 6 * 7;", "42")


def test_source_help_and_a_history_that_can_be_searched_and_is_kept(terminal):
    Path("Daily.sql").write_text("SELECT 'from' || ' a file';\nSELECT amout FROM trade;")
    assert "from a file" in terminal.enter("source Daily.sql", "Daily.sql:2:8")
    terminal.enter("help", "Ctrl-R")
    terminal.press("C-l", "C-r")
    terminal.type("Dai\r")
    terminal.sees("from a file")
    assert "source Daily.sql" in Path("history").read_text()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_name_the_flags(cli, shell):
    assert "memory-limit" in cli("completions", shell)
