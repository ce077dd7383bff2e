"""Draws docs/results.png: python scripts/plot_readme.py NUMBERS_RUN SALES_RUN"""

import sys
from pathlib import Path

import pandas as pd

import heedful
from heedful.tasks.plots import figure

DOCS = Path(__file__).parents[1] / "docs"
SENTENCE = "twelve thousand three hundred forty-five"

translator, forecaster = map(heedful.load, sys.argv[1:])
weights, queries, keys = translator.attention(SENTENCE)["cross"]
history = pd.read_csv(DOCS / "examples/sales.csv", parse_dates=["month"]).tail(48)
forecast = forecaster.forecast()

with figure(DOCS / "results.png", 9, 2.9, dpi=100) as canvas:
    left, right = canvas.subplots(1, 2, width_ratios=[4, 5])
    left.imshow(weights[-1].mean(0).T, cmap="Blues", aspect="auto")
    left.set_xticks(range(len(queries)), queries)
    left.set_yticks(range(len(keys)), keys)
    left.set_title("Translation: cross-attention")
    right.plot(history["month"], history["sales"], color="black", label="history")
    right.plot(forecast["time"], forecast["forecast"], label="forecast")
    bounds = forecast["lower_80"], forecast["upper_80"]
    right.fill_between(forecast["time"], *bounds, alpha=0.25, label="80% interval")
    right.set_title("Forecasting: monthly sales")
    right.legend(frameon=False)
