"""Make the README's picture: `python -m scripts.screenshots` runs the demo and writes docs/cockpit.svg.

Frames and bars are drawn as shapes and each word is pinned to its cells, so the picture needs no
particular font.
"""

import os
import re
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

from tests.tui.pseudo_terminal import PseudoTerminal

SIZE = (150, 38)
WIDTH, HEIGHT, PADDING = 9, 19, 12
FONTS = "ui-monospace,SFMono-Regular,Menlo,Consolas,'DejaVu Sans Mono','Liberation Mono',monospace"
BLOCKS = "▁▂▃▄▅▆▇█"
CORNERS = {"╭": (1, 1), "╮": (-1, 1), "╰": (1, -1), "╯": (-1, -1)}
RULES = {"─": 1, "━": 6}
UPRIGHTS = {"│": 1, "┃": 3}


def colours(cell, page):
    front = "#d8dee9" if cell.fg == "default" else f"#{cell.fg}"
    back = page if cell.bg == "default" else f"#{cell.bg}"
    return (back, front) if cell.reverse else (front, back)


def box(x, y, width, height, colour):
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'


def glyphs(text, x, y, colour, bold):
    """`text` is ASCII, or repeats one other character."""
    width, glyph = len(text) * WIDTH, text[0]
    centre, middle = x + WIDTH / 2, y + HEIGHT / 2
    paint = f'y="{y + 14.5}" fill="{colour}"' + (' font-weight="bold"' if bold else "")
    if glyph in RULES:
        return [box(x, middle - RULES[glyph] / 2, width, RULES[glyph], colour)]
    if glyph in BLOCKS:
        height = HEIGHT * (BLOCKS.index(glyph) + 1) / 8
        return [box(x, y + HEIGHT - height, width, height, colour)]
    if glyph.isascii():
        return [f'<text x="{x}" {paint} textLength="{width}">{escape(text)}</text>']
    if glyph in UPRIGHTS:
        one = box(centre - UPRIGHTS[glyph] / 2, y, UPRIGHTS[glyph], HEIGHT, colour)
    elif glyph in CORNERS:
        across, down = CORNERS[glyph]
        bend = f"q0 {-down * 4} {across * WIDTH / 2} {-down * 4}"
        path = f"M{centre} {middle + down * HEIGHT / 2}V{middle + down * 4}{bend}"
        one = f'<path d="{path}" fill="none" stroke="{colour}"/>'
    else:
        one = f'<text x="{centre}" {paint} text-anchor="middle">{escape(glyph)}</text>'
    return [one, *(glyphs(text[1:], x + WIDTH, y, colour, bold) if text[1:] else [])]


def picture(screen):
    rows = [[screen.buffer[y][x] for x in range(screen.columns)] for y in range(screen.lines)]
    page = colours(rows[1][0], "#11141b")[1]
    backs, fronts = [], []
    for y, row in enumerate(rows):
        column = 0
        for ((front, back), bold), run in groupby(row, lambda cell: (colours(cell, page), cell.bold)):
            text = "".join(cell.data[:1] or " " for cell in run)
            if back != page:
                backs.append(box(column * WIDTH, y * HEIGHT, len(text) * WIDTH, HEIGHT, back))
            for found in re.finditer(r"[!-~]+(?: [!-~]+)*|([^ -~])\1*", text):
                fronts += glyphs(found[0], (column + found.start()) * WIDTH, y * HEIGHT, front, bold)
            column += len(text)
    width, height = screen.columns * WIDTH + 2 * PADDING, screen.lines * HEIGHT + 2 * PADDING
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
        "<title>fansup's cockpit during the simulated demo</title>",
        f'<rect width="{width}" height="{height}" rx="10" fill="{page}"/>',
        f'<g transform="translate({PADDING} {PADDING})" font-family="{FONTS}" font-size="14.95">',
        '<g shape-rendering="crispEdges">',
        *backs,
        "</g>",
        *fronts,
        "</g></svg>",
    ]
    return "\n".join(lines) + "\n"


def main():
    with tempfile.TemporaryDirectory() as config:
        env = {**os.environ, "XDG_CONFIG_HOME": config, "TZ": "UTC", "NO_COLOR": ""}
        with PseudoTerminal([Path(sys.executable).with_name("fansup"), "demo"], SIZE, env) as terminal:
            # The moment that tells the most: one account is at its limit, and the other has taken over.
            terminal.wait_for(r"(?s)ON FALLBACK.*spare in use.*↪ done.*╯\s+p Pause", patience=90)
            svg = picture(terminal.screen)
            terminal.wait_for("The run is over", patience=90)
            terminal.type("q")
            terminal.wait_for_exit()
    if tempfile.gettempdir() + "/" in svg or str(Path.home()) + "/" in svg:
        sys.exit("The picture shows a path of this machine.")
    Path(__file__).parents[1].joinpath("docs/cockpit.svg").write_text(svg)


if __name__ == "__main__":
    main()
