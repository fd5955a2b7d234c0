"""How `calibrate` and `learn` print their figures, and the line to put in the config."""

import math

import yaml


def table_line(title: str, *cells: object) -> str:
    texts = ("undefined" if cell is None else str(cell) for cell in cells)
    return (f"{title:<20}" + "".join(f"{text:<26}" for text in texts)).rstrip()


def yaml_line(entry: dict[str, object]) -> str:
    """One key and its value, indented, and quoted wherever YAML needs it."""
    flow = yaml.safe_dump(
        entry, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf
    )
    return "  " + flow.strip()[1:-1]
