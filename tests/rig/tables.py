"""Parquet files in the layouts that writers give them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

# As Hugging Face's datasets stores media, but with small pages.
IN_PLACE = {
    "compression": {"image.bytes": "none", "label": "snappy"},
    "use_dictionary": ["label"],
    "write_page_index": True,
    "data_page_size": 2**12,
    "write_batch_size": 1,
}
LAYOUTS = {
    "in place": IN_PLACE,
    "in place, version 2": IN_PLACE | {"data_page_version": "2.0", "write_page_checksum": True},
    "snappy": {},
    "zstd, version 2": {"compression": "zstd", "data_page_version": "2.0", "use_dictionary": False},
    "no page index": {"compression": "none", "use_dictionary": False},
}


def take_turns(monkeypatch):
    """Has row groups of some kilobytes take turns, as those of many megabytes do."""
    for name, value in {"TURN_STEP": 2000, "TURN_FETCH": 3000, "LEAST_SPARE_BYTES": 0}.items():
        monkeypatch.setattr(f"streamloader.sources.parquet.layout.{name}", value)
    monkeypatch.setattr("streamloader.sources.parquet.layout.Layout.cursor_bytes", lambda *_: 3000)
    monkeypatch.setattr("streamloader.sources.parquet.holding._STEP", 2000)
    monkeypatch.setattr("streamloader.sources.parquet.holding._MOST_FETCH", 3000)
    monkeypatch.setattr("streamloader.sources.parquet.parts.FIRST_CHUNK_BYTES", 5000)


def write(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


def with_classes(rows, names):
    """A table whose `label` is a ClassLabel."""
    features = {"label": {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.Table.from_pylist(rows, metadata=metadata)


def blob(number, size):
    """Bytes that tell their row, and are of about `size`."""
    return (b"%07d " % number * size)[: size + number % 7]


def media(numbers, size=1000):
    images = [{"bytes": blob(number, size), "path": f"{number}.jpg"} for number in numbers]
    return {"image": images, "label": list(numbers)}


def write_media(folder, counts, group, layout="in place", size=1000):
    """A file for each of `counts`, whose labels number the rows."""
    starts = [sum(counts[:n]) for n in range(len(counts))]
    return [
        write(
            folder / f"part-{n}.parquet",
            media(range(start, start + count), size),
            row_group_size=group,
            **LAYOUTS[layout],
        )
        for n, (start, count) in enumerate(zip(starts, counts, strict=True))
    ]
