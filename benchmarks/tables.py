"""Writes figures as Markdown."""


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([" ".join(str(cell).split()).replace("|", "\\|") for cell in row] for row in lines)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def duration(seconds):
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def size(count):
    return f"{count / 1e6:.2f} MB" if count >= 1e5 else f"{count / 1e3:.0f} kB"


def verdict(is_met):
    return "met" if is_met else "**missed**"


RATIO_HEADS = ["Measure", "Measured", "Against", "Ratio", "At most", "Target"]


def ratio_row(measure, measured, against, most, unit=duration, ratio=None):
    ratio = ratio or measured / against
    target = ["none", ""] if most is None else [f"{most:g} ×", verdict(ratio <= most)]
    return [measure, unit(measured), unit(against), f"{ratio:.2f} ×", *target]
