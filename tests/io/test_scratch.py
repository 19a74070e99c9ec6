import os
import signal
import subprocess
import sys

READER = """
from ensue.io.database import open_database

with open_database() as outer, open_database() as inner:
    for database in (outer, inner):
        database.new_file().write_text("a copy of the log")
    print("reading", flush=True)
    inner.rows("SELECT sum(hash(range)) FROM range(1000000000000)")
"""


def test_sigterm_while_a_log_is_read_leaves_no_copy(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", READER], stdout=subprocess.PIPE, env=environment) as reader:
        try:
            assert reader.stdout.readline() == b"reading\n" and len(list(tmp_path.glob("*/*"))) == 2
            reader.terminate()
            assert reader.wait(60) == -signal.SIGTERM
        finally:
            reader.kill()
    assert list(tmp_path.iterdir()) == []
