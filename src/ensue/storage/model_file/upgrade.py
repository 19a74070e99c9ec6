"""Reading the files of earlier releases."""

from typing import Any


def upgraded(header: dict[str, Any], version: int) -> dict[str, Any]:
    """The header in today's form. A model whose arrays have moved since renames them as it loads them."""
    if version == 1:
        for entry in header["models"].values():
            entry["task"] = entry.pop("problem")
        header |= {"feedback": {}, "catalogues": {}, "erasures": {}, "store_mark": None, "updates": []}
        named = {role: header["reading"][role] for role in ("user", "item")}  # a name, a position or None
        header["log_columns"] = {
            role: name for role, name in named.items() if isinstance(name, str) and not name.isdecimal()
        }
    return header
