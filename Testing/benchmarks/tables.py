"""Markdown tables between marker comments: a section prints them, and the manual contains them."""

import re

TABLE_PATTERN = re.compile(r"<!-- table: (\S+) -->\n(.*?)<!-- end -->", re.DOTALL)
NOT_MEASURED = "n/a"


def format_table(header, rows):
    lines = [
        " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        for row in (header, ["---"] * len(header), *rows)
    ]
    return "\n".join(f"| {line} |" for line in lines)


def add_markers(name, text):
    return f"<!-- table: {name} -->\n\n{text}\n\n<!-- end -->"


def print_table(name, header, rows):
    print(add_markers(name, format_table(header, rows)), flush=True)


def parse_tables(text):
    """Return the text between each pair of markers, by the table's name."""
    return {name: body.strip() for name, body in TABLE_PATTERN.findall(text)}


def parse_cells(table):
    """Return each cell of a table by the texts of its row's first cell and its column's header."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    return {
        (row[0], column): cell
        for row in rows[2:]
        for column, cell in zip(rows[0], row, strict=True)
    }


def replace_tables(path, tables):
    """Replace the named tables in a Markdown file."""
    text = path.read_text()
    if missing := tables.keys() - parse_tables(text).keys():
        raise LookupError(f"{path} has no marker for the tables {sorted(missing)}.")

    def replace_match(match):
        return add_markers(match[1], tables[match[1]]) if match[1] in tables else match[0]

    path.write_text(TABLE_PATTERN.sub(replace_match, text))


def format_significant(value):
    """Round to two significant digits, or from 100 to an integer."""
    return f"{value:.0f}" if value >= 9.95 else f"{value:#.2g}"
