"""The small tables in REEL_TABLES/misread, each of which was once read wrongly."""

import csv
import os
import re
from pathlib import Path

import pytest
from programs import output, refusal

FOLDER = Path(os.environ["REEL_TABLES"]) / "misread"
THIRTY = "24 training and 6 test"
# The arguments; the flag that a refusal must name first, with its value; and what the run prints.
CASES = {
    "sentinel.csv": ("temperature", "--missing -999", "Skipped 3 rows"),
    "total_row.csv": ("sales", "", f"{THIRTY}.*line 32 is a total"),
    "currency_codes.csv": ("rent", "", "usd +1  num.*brl +1  num.*chf +1  num.*lakh +1  num"),
    "units.csv": ("price", "", "mass +1  number in kg.*power +1  number in kw"),
    "two_digit_years.csv": ("age", "", "years 1940 to 1998"),
    "year_first.csv": ("sales", "--date-order year-first", "date in 2021"),
    "periods.csv": ("sales", "", r"month +\d  date.*quarter +\d  date.*clock +\d  date"),
    "one_year.csv": ("visitors", "", "date, season"),
    "rounding_noise.csv": ("cost", "", "share +0  left out: it is constant"),
    "accounting.csv": ("score", "", "balance +1  number in .\n"),
    "trailing_minus.csv": ("wert", "", "saldo +1  number\n"),
    "currency_target.csv": ("rent", "", "Task: regression"),
    "repeated_header.csv": ("ground", "", f"{THIRTY}.*into 2 classes"),
    "na_class.csv": ("region", "--not-missing NA", f"{THIRTY}.*into 3 classes"),
    "accounting_target.csv": ("balance", "", f"{THIRTY}.*Task: regression"),
    "target_gaps.csv": ("anomaly", "", "Skipped 3 rows"),
    "units_row.csv": ("power", "", "line 2 holds units"),
    "no_header.data": ("3", "--no-header", THIRTY),
    "spaces.txt": ("warmth", "", "depth +1  number.*salt +1  number"),
    "latin1_header.csv": ("débit", "--encoding latin1", "température"),
    "utf16.txt": ("flow", "--encoding utf-16", THIRTY),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_it_is_read_or_refused_with_its_flag(tmp_path: Path, name: str) -> None:
    target, flag, wanted = CASES[name]
    arguments = ["--data", FOLDER / name, "--target", target, "--epochs", 1, "--out", tmp_path]
    if flag:
        assert flag.split()[0] in refusal("reel-train", *arguments)
    assert re.search(wanted, output("reel-train", *arguments, *flag.split()), re.S)


def predictions(run: Path, name: str, *flags: str) -> list[float]:
    rows = csv.DictReader(output("reel-train", "predict", run, FOLDER / name, *flags).splitlines())
    return [float(row["prediction"]) for row in rows]


def test_later_tables(tmp_path: Path) -> None:
    run = ["--out", tmp_path, "--overwrite"]
    output("reel-train", "--data", FOLDER / "rounding_noise.csv", "--target", "cost", *run)
    assert predictions(tmp_path, "rounding_noise_later.csv") == pytest.approx([22, 22], abs=1)
    flags = ["--target", "rent", "--categorical", "zip", "--epochs", 300]
    output("reel-train", "--data", FOLDER / "spellings.csv", *flags, *run)
    assert predictions(tmp_path, "spellings_later.csv") == pytest.approx([20] * 5, abs=2)
    latin = "spellings_later_latin1.csv"
    assert "--encoding" in refusal("reel-train", "predict", tmp_path, FOLDER / latin)
    assert predictions(tmp_path, latin, "--encoding", "latin1") == pytest.approx([20], abs=2)
