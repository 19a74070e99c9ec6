import pytest

from ensue import extras
from ensue.errors import EnsueError


def test_a_missing_extra_gives_the_line_that_installs_it(monkeypatch):
    declared = ["numpy>=2", 'a>=1; extra == "serve"', 'b; os_name != "nt" and extra == "serve"', 'c; extra == "tune"']
    monkeypatch.setattr(extras, "requires", lambda _: declared)
    with pytest.raises(EnsueError) as refusal, extras.needing_extra("serve"):
        raise ModuleNotFoundError(name="a")
    assert str(refusal.value).endswith("""a is missing. Run: pip install "a>=1" "b; os_name != 'nt'\"""")
