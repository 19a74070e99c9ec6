"""ensue demo"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ensue.cli import flags
from ensue.cli.lists import show_lists
from ensue.cli.reports import show_report
from ensue.core.query import Query
from ensue.progress import progress_bars, say

_EVENTS_SHOWN = 4


@flags.with_flag_groups
def demo(
    two_sided: Annotated[bool, Option("--two-sided", help="A job market in place of the shop.")] = False,
    keep: Annotated[Path | None, Option(metavar="FOLDER", help="Leave log.csv and model.ensue here.")] = None,
    *,
    running: flags.RunFlags,
) -> None:
    """Fit and explain a generated log, in about a minute."""
    from ensue.demo import synthetic
    from ensue.engine.engine import Engine, Request
    from ensue.engine.listing import Listing
    from ensue.evaluation.protocol import Protocol
    from ensue.jobs import workflows
    from ensue.jobs.options import start_run
    from ensue.storage.model_file import save

    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    log = (synthetic.market_log if two_sided else synthetic.shop_log)()
    what = "job market" if two_sided else "shop"
    print(f"This is a synthetic {what}: {len(log):,} generated events, with these habits planted in them.")
    print(
        *(f"  - {habit}" for habit in (synthetic.MARKET_HABITS if two_sided else synthetic.SHOP_HABITS)),
        "",
        sep="\n",
        flush=True,
    )
    with progress_bars() as watcher:
        run = start_run(running.seed, running.device, running.time_limit, watcher)
        saved = workflows.fit(log, "auto", {}, Protocol(two_sided=two_sided), run, market=two_sided)
    print()
    show_report(saved.report, as_json=False)

    engine = Engine(saved)
    for side in saved.models:
        events, offered = saved.corpus.events.seen_from(side), "item" if side == "user" else "user"
        asker = engine.ids[side].texts[events.user[-1]]
        latest = engine.ids[offered].decode(events.item[events.user == events.user[-1]][-_EVENTS_SHOWN:])
        print(f"\nThe latest events of {asker}: {', '.join(log.titles[text] for text in latest)}. What comes next:\n")
        show_lists(Listing(engine, watcher, Query(k=5, explain=True)).lists(side, [Request(asker)]))
    if keep:
        synthetic.write_log(log, keep / "log.csv")
        save(saved, keep / "model.ensue")
        say(f"Kept {keep / 'log.csv'} and {keep / 'model.ensue'}.")
    print(f"\nOn your own log: ensue fit LOG{' --two-sided' * two_sided}")
