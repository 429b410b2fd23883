"""`agentbot usage` and `agentbot dashboard`. Both work beside a running bot."""

import json

import click

from agentbot.cli.data import print_safely, query
from agentbot.config.settings import Settings
from agentbot.dispatch import page_access, spending
from agentbot.store.usage_report import Split, Sum


def usage(settings: Settings, since: str, split: Split, as_json: bool) -> None:
    first, last = spending.first_day(settings, since), spending.today(settings)
    report = query(settings, lambda tx: spending.report(tx, split, first, last))
    if as_json:
        rows = [{"key": key, "name": name, **_rounded(spent)} for key, name, spent in report.shares]
        about = {"since": str(first), "until": str(last), "by": split}
        click.echo(json.dumps(about | {"total": _rounded(report.total), "rows": rows}, indent=2))
        return
    lines = [f"{first} to {last}", f"{'dollars':>10} {'requests':>9} {'tokens':>14}  {split}"]
    for name, spent in [*((share.name, share.sum) for share in report.shares), ("total", report.total)]:
        unpriced = f" ({spent.unpriced_tokens:,} of the tokens have no known price)" if spent.unpriced_tokens else ""
        lines.append(f"{spent.usd:>10,.4f} {spent.requests:>9,} {spent.tokens:>14,}  {name}{unpriced}")
    print_safely("\n".join(lines))


def _rounded(spent: Sum) -> dict[str, float]:
    return spent._replace(usd=round(spent.usd, 6))._asdict()


def dashboard(settings: Settings) -> None:
    click.echo(query(settings, lambda tx: page_access.new_link(tx, settings, page_access.OPERATOR), writes=True))
    click.echo(f"It signs you in once, within {page_access.LINK_S // 60} minutes, while the bot runs.", err=True)
