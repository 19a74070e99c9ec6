"""Which columns models read when the user names none."""

from ensue.data.catalogue import Catalogue, Column

SAMPLE_ROWS = 2000


def _holds_identifiers(column: Column) -> bool:
    """Whether the values are codes, addresses or links: mostly distinct, and each a single word that is no name."""
    values = column.values[column.filled()]
    texts = values[:: len(values) // SAMPLE_ROWS + 1].tolist()
    if all(text.startswith(("http://", "https://")) for text in texts):
        return True
    codes = {text for text in texts if text.isascii() and " " not in text and not text.replace("-", "").isalpha()}
    return len(texts) >= 20 and len(codes) > 0.9 * len(texts)


def default_features(catalogue: Catalogue) -> tuple[str, ...]:
    """Text, categories, tags and vectors. Numbers and times are left out: stock and sales totals carry the future."""
    names = []
    for name, column in catalogue.columns.items():
        if column.kind in ("number", "time") or not column.filled().any():
            continue
        if column.kind in ("text", "category") and name != catalogue.title and _holds_identifiers(column):
            continue
        names.append(name)
    return tuple(names)
