"""The values that r_values.R computed."""

from pathlib import Path

import pandas as pd


def load_r_values(case):
    table = pd.read_csv(Path(__file__).with_name("r_values.csv"))
    return table[table.case == case]
