"""Items that a catalogue file no longer lists."""

import numpy as np

from ensue.callback import Callback
from ensue.data.catalogue import NO_TIME, WITHDRAWN_AT, Catalogue, Column
from ensue.data.dataset import Dataset
from ensue.data.ids import Ids
from ensue.errors import EnsueError, mention
from ensue.io.reading.table import shown
from ensue.workflows.dating import changed_live_after


def withdrawals(dataset: Dataset, listed: Ids, date: int, withdraw: bool, force: bool, callback: Callback) -> Catalogue:
    """Changes that bring back the items which a file of this date lists and, with `withdraw`, end all others.

    Those with later live changes or events are newer than the file.
    """
    catalogue = dataset.catalogues.get("item", Catalogue())
    ends = catalogue.columns.get(WITHDRAWN_AT)
    gone = set() if ends is None else set(catalogue.ids.decode(np.flatnonzero(ends.filled())))
    back = [text for text in listed.texts if text in gone]
    if back:
        callback.note(f"Withdrawn items that are listed again, and back on offer: {len(back):,}.")
    active = dataset.items.decode(np.unique(dataset.events.item[dataset.events.time > date]))
    passed_over = {"", *gone, *listed.texts, *changed_live_after(catalogue, date), *active}
    missing = [text for text in catalogue.ids.texts if text not in passed_over]
    on_offer = len(catalogue) - len(gone)
    if withdraw:
        if len(missing) > on_offer / 2 and not force:
            raise EnsueError(
                f"{mention('--withdraw-missing', True)} would withdraw {len(missing):,} of {on_offer:,} items. "
                f"Check that {mention('--items')} holds the whole catalogue, or give {mention('--force', True)}."
            )
        missing = list(dict.fromkeys([*missing, *(text for text in dataset.items.texts if text not in passed_over)]))
        callback.note(f"Items that {mention('--items')} lacks, and that are withdrawn: {len(missing):,}.")
    elif missing:
        callback.note(
            f"Items that {mention('--items')} lacks, and that stay on offer: {len(missing):,}, "
            f"such as {shown(missing[0])}. "
            f"If it holds the whole catalogue, give {mention('--withdraw-missing', True)}."
        )
        missing = []
    end = date if dataset.clock else dataset.events.time[-1]
    times = np.array([NO_TIME] * len(back) + [end] * len(missing), dtype=np.int64)
    return Catalogue(Ids([*back, *missing]), {WITHDRAWN_AT: Column("time", times)})
