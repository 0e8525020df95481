"""Spreadsheet error values, in a workbook or in a table that was exported from one."""

import numpy as np
import pandas as pd

NOT_AVAILABLE = "#N/A"
"""The one error value that also counts as a missing value."""

UNCALCULATED = "#UNCALCULATED!"
"""What the workbook reader returns for a formula that has no saved result."""

_ERROR_VALUE = "|".join(
    [
        r"#[^ a-z0-9][^a-z]*[!?]",  # #DIV/0!, #NAME? and their translations, such as #WERT!
        r"#[^ a-z0-9]/[^ a-z0-9]|#NV|#GETTING_DATA",  # #N/A and its translations
        r"Err:\d{3}",  # LibreOffice
        r"#{3,}",  # A number that was too wide for its column
    ]
)


def find_error_cells(text: pd.Series) -> np.ndarray:
    """Return a mask of the cells of `text` that are error values."""
    is_candidate = text.str.startswith(("#", "Err:"))
    return (text.str.fullmatch(f"(?:{_ERROR_VALUE})") if is_candidate.any() else is_candidate).to_numpy(bool)


def explain_error_cell(value: str, column_name: str) -> str:
    """Return the cause of the error `value` in the column `column_name`, and what to do about it."""
    if value == UNCALCULATED:
        return (
            "That is a formula whose result was never calculated. Open the workbook in a spreadsheet program, "
            "recalculate it and save it."
        )
    if value == NOT_AVAILABLE:
        return (
            "That is a spreadsheet's error value. Correct the cell, or set `missing: drop` under data to leave such "
            f"rows out. If it means an open end, make it blank with recode: {{{column_name}: {{{value!r}: null}}}}."
        )
    return (
        "That is a spreadsheet's error value. Correct the cell, or make it missing with "
        f"recode: {{{column_name}: {{{value!r}: null}}}}."
    )
