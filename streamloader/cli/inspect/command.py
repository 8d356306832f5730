"""`streamloader inspect`."""

from collections.abc import Coroutine
from typing import Annotated, Any

import typer

from streamloader.cli.commands import AsJson, Failure, Urls
from streamloader.cli.terminal import say, say_json, say_some, say_table, warn
from streamloader.runtime.quantities import counted, readable_bytes
from streamloader.sources.shards.dataset import shards
from streamloader.storage.settings import Storage
from streamloader.storage.stores import Stores
from streamloader.storage.urls import expand, located

from .sample import show_sample
from .survey import survey

_MOST_FIELDS = 20


def inspect(
    storage: Storage,
    urls: Urls,
    index: Annotated[
        str | None, typer.Option(help="The folder of an index that is not beside the shards.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Read everything; estimate nothing.")
    ] = False,
    key: Annotated[str | None, typer.Option(help="Show only the sample with this key.")] = None,
    as_json: AsJson = False,
) -> Coroutine[Any, Any, None] | None:
    """Show what shards hold, and how a loader will read them. A large set is sampled."""
    if key is None:
        return _inspect(storage, urls, index, full, as_json)
    show_sample(shards(urls, index=index).get(key, storage=storage), as_json)
    return None


async def _inspect(
    storage: Storage, urls: list[str], index: str | None, full: bool, as_json: bool
) -> None:
    async with Stores(storage) as stores:
        locations = [located(index)] if index else []
        found = await survey(stores, list(expand(urls)), locations, full)
    is_readable = found["samples"] or found["examined"]["samples"]
    if as_json:
        say_json(found)
    elif is_readable:
        _show(found)
    if missing := found["missing"]:
        warn(
            f"Warning: The set is partial. It lacks {counted(len(missing), 'shard')} that "
            f"sizes.json or the manifest lists, such as {missing[0]}. Copy or pack it again."
        )
    if not is_readable:
        why = [*found["faults"], *found["ignored"]][:1]
        raise Failure(" ".join(["No shard holds a sample.", *why]))


def _show(found: dict[str, Any]) -> None:
    def amount(name: str, words: Any) -> str:
        if found[name] is None:
            return "unknown"
        return ("" if found[f"{name}_exact"] else "about ") + str(words(found[name]))

    count, seen, images = found["shards"], found["examined"], found["images"]
    rows = [
        ("Shards", f"{count:,}"),
        ("Size", amount("bytes", readable_bytes)),
        ("Samples", amount("samples", "{:,}".format)),
        (
            "Index",
            f"stored for {found['indexed']:,} of them" if found["indexed"] else "none stored",
        ),
        ("Mode", f"{found['mode']}, because {found['mode_reason']}"),
    ]
    described = sum(way["shards"] for way in found["access"])
    for way in found["access"]:
        share = f"{way['shards']:,} of {described:,}{'' if described == count else ' sampled'}"
        rows.append(("Map" if way["mapped"] else "Read", f"{share}: {way['reason']}"))
    if images["examined"]:
        rest = ", ".join(f"{count:,} {why}" for why, count in images["by_pillow"].items())
        share = f"{images['by_kernels']:,} of {counted(images['examined'], 'image')}"
        verdict = f"the kernels take {share} ({images['kernel_share']:.1%})"
        rows.append(("GPU", verdict + (f"; Pillow gets {rest}" if rest else "")))
    say_table(rows)

    if fields := list(found["fields"].items()):
        say()
        sizes = ("smallest", "mean", "largest")
        table = [["field", "samples", *sizes]]
        for name, field in fields[:_MOST_FIELDS]:
            table.append(
                [name, f"{field['samples']:,}", *(readable_bytes(field[s]) for s in sizes)]
            )
        say_table(table)
        if len(fields) > _MOST_FIELDS:
            say(f"and {len(fields) - _MOST_FIELDS:,} more. A name is cut at its first dot.")
    if not seen["everything"]:
        say()
        say(
            f"Sampled: fields and images are those of {counted(seen['samples'], 'sample')} from "
            f"the start of {counted(seen['shards'], 'shard')}. --full reads everything."
        )
    for title in ("ignored", "faults"):
        if found[title]:
            say()
            say("Damage:" if title == "faults" else "Members that belong to no sample:")
            say_some(found[title])
