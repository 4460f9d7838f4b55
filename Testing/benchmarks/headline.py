"""The README's table, whose figures are cells of the manual's tables."""

from benchmarks.tables import NOT_MEASURED, format_table, parse_cells, parse_tables


def format_headline(manual):
    cells = {name: parse_cells(table) for name, table in parse_tables(manual).items()}

    def get_cell(table, row, column):
        # A table is empty until its section has run.
        return cells[table][row, column] if cells[table] else NOT_MEASURED

    def format_prompt_dice(prompt):
        first, corrected = (
            get_cell("prompts", "All validation structures", column)
            for column in (prompt, f"{prompt}, corrected")
        )
        return f"Dice {first}; after five corrections {corrected}"

    def format_seconds(row):
        return f"{get_cell('liver-speed', row, 'ircad_01')} s"

    liver, segments, portal, hepatic = (
        get_cell("anatomy", "Task08 and TCIA", f"{name} Dice")
        for name in ("Liver", "Segment", "Portal vein", "Hepatic vein")
    )
    tumours, found = (
        get_cell("lesions", "This release", column) for column in ("Tumour Dice", "Lesions found")
    )
    rows = [
        [
            "One hurried click in a liver, a lesion or a hippocampus",
            format_prompt_dice("Click"),
            format_seconds("`graph-cut` from a click, warm, s"),
        ],
        [
            "A hurried scribble on one slice of the same",
            format_prompt_dice("Scribble"),
            format_seconds("`graph-cut` from a scribble, warm, s"),
        ],
        [
            "Automatic liver analysis, on Task08 and TCIA scans",
            f"Dice: liver {liver}, segments {segments}, portal vein {portal}, "
            f"hepatic veins {hepatic}",
            format_seconds("Command, s"),
        ],
        [
            "Its tumours, on all validation scans with lesion labels",
            f"Dice {tumours}; lesions of 10 mm or more found: {found}",
            "included",
        ],
    ]
    return format_table(["Task", "Accuracy (95% interval)", "Time, 512 x 512 x 129 CT"], rows)
