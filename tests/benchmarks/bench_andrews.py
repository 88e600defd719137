"""Andrews plots beside pandas', and the search for the most distant projection."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from timing import cpu_time, report

import tubelib as tl


def render_plot(plot):
    figure = Figure()
    plot(ax=figure.subplots())
    FigureCanvasAgg(figure).draw()


def time_plots(n):
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((n, 8)))
    frame["kind"] = np.arange(n) % 3
    plots = {"tubelib (s)": partial(tl.andrews_plot, frame, group="kind")}
    if n <= 10_000:
        plots["pandas (s)"] = partial(pd.plotting.andrews_curves, frame, "kind")
    times = {name: cpu_time(partial(render_plot, plot), repeat=2) for name, plot in plots.items()}
    return {"rows": n, **times}


def time_search(name, tour):
    seconds = cpu_time(partial(tl.most_distant_projection, tour), repeat=1)
    return {"tour": name, "d": tour.dim, "length": tour.length, "seconds": seconds}


if __name__ == "__main__":
    report("Andrews plot of 8 variables, rendered", map(time_plots, (150, 1000, 10_000, 10**6)))
    report(
        "Most distant projection",
        [
            *(time_search("Andrews", tl.andrews_curve(d)) for d in (8, 50, 100, 101)),
            time_search("constant speed", tl.andrews_curve(50, constant_speed=True)),
            time_search("grand tour", tl.grand_tour(20, 200)),
        ],
    )
