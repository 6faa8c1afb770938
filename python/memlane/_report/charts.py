"""The data that page.js draws for one pool."""

import base64
from dataclasses import asdict, dataclass

from memlane._report.diagnosis import Diagnosis
from memlane._report.wording import name_of

OTHERS = 6  # The colour of whatever has none of its own.


@dataclass(frozen=True)
class Layer:
    label: str
    colour: int
    bytes: list[int]


@dataclass(frozen=True)
class Line:
    label: str
    replayed: bool
    bytes: list[int]


def layers_of(diagnosis: Diagnosis) -> list[Layer]:
    *held, rest = diagnosis.picture.layers
    layers = [
        Layer(name_of(holder), place, held[place]) for place, holder in enumerate(diagnosis.layers)
    ]
    if not layers:
        return [Layer("live", 1, rest)]
    return [*layers, Layer("other blocks", OTHERS, rest)] if any(rest) else layers


def lines_of(diagnosis: Diagnosis, allocator: str, with_replay: bool) -> list[Line]:
    picture = diagnosis.picture
    lines = [Line(f"reserved by {allocator}", False, picture.reserved)]
    if with_replay:
        lines.append(Line("reserved by memlane in a replay", True, picture.replayed))
    return [line for line in lines if line.bytes]


def chart_data(diagnosis: Diagnosis, lines: list[Line], has_times: bool) -> dict[str, object]:
    picture, failure = diagnosis.picture, diagnosis.failure
    marks = [{"event": diagnosis.peak_event, "label": "peak", "failed": False}]
    if failure:
        marks.append({"event": failure.event, "label": "out of memory", "failed": True})
    address_map = {
        "rows": len(picture.row_addresses),
        "row_bytes": picture.row_bytes,
        "addresses": [hex(address) for address in picture.row_addresses],
        "cells": base64.b64encode(picture.cells).decode(),
    }
    return {
        "events": max(diagnosis.pool.events, 1),
        "event": picture.events,
        "seconds": [round(time / 1e9, 6) for time in picture.times_ns] if has_times else None,
        "highest": max([diagnosis.pool.peak_live_bytes, *(max(line.bytes) for line in lines)]),
        "layers": [asdict(layer) for layer in layers_of(diagnosis)],
        "lines": [asdict(line) for line in lines],
        "marks": marks if diagnosis.pool.events else [],
        "map": address_map if picture.cells else None,
    }
