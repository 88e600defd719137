"""Cross-validated R^2 of the default projection pursuit fit on 22 public tables, beside its peers.

The defaults were chosen on the tuning half alone. The tables come from R, with Debian's
r-cran-cardata, r-cran-mlbench, r-cran-modeldata and r-cran-th.data. The peers' scores are cached
in pursuit_peer_scores.csv; delete that file to compute them again. Name parts to run only those:
tuning, held_out, outliers.
"""

import sys
import time
import warnings
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from peer_r import has_r, run_r
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import report

import tubelib as tl

PEER_SCORES_PATH = Path(__file__).with_name("pursuit_peer_scores.csv")
SMALL_ROW_COUNT = 2000
MAX_ROW_COUNT = 20_000
# Each table is "package::name", with a formula that selects its response and its predictors.
TABLES = {
    "tuning": {
        "datasets::swiss": "Fertility ~ .",
        "datasets::rock": "log(perm) ~ .",
        "datasets::USArrests": "Murder ~ .",
        "carData::Prestige": "prestige ~ . - census",
        "datasets::airquality": "Ozone ~ .",
        "mlbench::Servo": "Class ~ .",
        "mlbench::Ozone": "V4 ~ . - V2 - V3",
        "mlbench::BostonHousing": "medv ~ .",
        "modeldata::Sacramento": "log(price) ~ . - zip",
        "modeldata::ames": "Sale_Price ~ .",
        "modeldata::check_times": "log(check_time) ~ . - package",
    },
    "held_out": {
        "carData::Anscombe": "education ~ .",
        "carData::Ericksen": "undercount ~ .",
        "TH.data::bodyfat": "DEXfat ~ .",
        "carData::UN98": "infantMortality ~ .",
        "modeldata::penguins": "body_mass_g ~ .",
        "carData::Salaries": "salary ~ .",
        "modeldata::biomass": "HHV ~ . - sample - dataset",
        "modeldata::car_prices": "Price ~ .",
        "modeldata::concrete": "compressive_strength ~ .",
        "modeldata::Chicago": "ridership ~ . - date",
        "carData::GSSvocab": "vocab ~ . - ageGroup - educGroup",
    },
}
R_EXPORT = """
table <- as.data.frame(get(data(list=name, package=package)))
formula <- terms(as.formula(formula), data=table)
y <- eval(formula[[2]], table)
X <- table[attr(formula, "term.labels")]
X[] <- lapply(X, function(x) if (is.numeric(x)) x else ifelse(is.na(x), NA, paste0("_", x)))
write.csv(cbind(y, X)[!is.na(y), ], row.names=FALSE)
"""
R_CROSS_VALIDATE = """
predict_fold <- function(test, n_terms, method) {
  decomposition <- qr(cbind(1, X[!test, ]))  # ppr fails on collinear columns
  columns <- decomposition$pivot[2:decomposition$rank] - 1
  predict(ppr(X[!test, columns], y[!test], nterms=n_terms, sm.method=method), X[test, columns])
}
score <- function(fold, ...) {
  residual <- y
  for (k in unique(fold)) residual[fold == k] <- y[fold == k] - predict_fold(fold == k, ...)
  1 - mean(residual^2) / mean((y - mean(y))^2)
}
for (n_terms in 1:3) for (method in c("supsmu", "spline"))
  cat(tryCatch(mean(apply(folds, 2, score, n_terms, method)), error=function(e) -Inf), "")
"""


def load_table(source, formula):
    """Return the predictors and the response, with missing predictors left in."""
    package, name = source.split("::")
    table = pd.read_csv(StringIO(run_r(R_EXPORT, package=package, name=name, formula=formula)))
    table = table.sample(min(len(table), MAX_ROW_COUNT), random_state=0, ignore_index=True)
    table = table.astype(dict.fromkeys(table.select_dtypes("str"), "category"))
    return table.drop(columns="y"), table.y


def assign_folds(row_count):
    """Return 10 folds, drawn three times below 200 rows; or 5 folds for a large table."""
    fold_count = 10 if row_count < SMALL_ROW_COUNT else 5
    seeds = range(3 if row_count < 200 else 1)
    return [np.random.default_rng(seed).permutation(row_count) % fold_count for seed in seeds]


def cross_validate(model, X, y):
    splits = map(PredefinedSplit, assign_folds(len(y)))
    return np.mean([r2_score(y, cross_val_predict(model, X, y, cv=split)) for split in splits])


def create_encoder():
    """Return the imputation and coding that RidgeCV and ppr need."""
    numeric = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    is_categorical = make_column_selector(dtype_include="category")
    return make_column_transformer((one_hot, is_categorical), remainder=numeric)


def score_peers(X, y):
    ridge = make_pipeline(create_encoder(), RidgeCV(np.logspace(-3, 4, 15)))
    scores = {"RidgeCV": cross_validate(ridge, X, y)}
    scores["boosting"] = cross_validate(HistGradientBoostingRegressor(random_state=0), X, y)
    if len(y) < SMALL_ROW_COUNT:
        matrix = create_encoder().fit_transform(X)
        output = run_r(R_CROSS_VALIDATE, X=matrix, y=y, folds=np.transpose(assign_folds(len(y))))
        scores["best ppr"] = np.nanmax(np.array(output.replace("NA", "nan").split(), float))
    return scores


def get_peer_scores(source, X, y):
    """Return the peers' scores from the cache, after computing them if it lacks the table."""
    cache = pd.DataFrame(columns=["RidgeCV", "boosting", "best ppr"], dtype=float)
    if PEER_SCORES_PATH.exists():
        cache = pd.read_csv(PEER_SCORES_PATH, index_col=0)
    if source not in cache.index:
        cache.loc[source] = pd.Series(score_peers(X, y))
        cache.to_csv(PEER_SCORES_PATH, index_label="table", float_format="%.4f")
    return cache.loc[source].to_dict()


def compare_on_tables(half):
    rows = []
    for source, formula in TABLES[half].items():
        X, y = load_table(source, formula)
        row = {"table": source, "n": len(y), "p": X.shape[1], "missing": X.isna().sum().sum()}
        start = time.process_time()
        row["pursuit"] = cross_validate(tl.ProjectionPursuitRegressor(), X, y)
        seconds = time.process_time() - start
        rows.append(row | get_peer_scores(source, X, y) | {"seconds, all folds": seconds})
    scores = pd.DataFrame(rows)
    report(f"Cross-validated R^2: {half}", scores)
    means = scores.loc[scores.n < SMALL_ROW_COUNT, "pursuit":"best ppr"].mean()
    report(f"Mean below {SMALL_ROW_COUNT} rows", [means.to_dict()])


def measure_outliers():
    """Multiply one cell by 1,000, in each numeric column in turn, and score the other rows."""
    rng = np.random.default_rng(0)
    rows = []
    for source in "datasets::USArrests", "datasets::airquality", "mlbench::BostonHousing":
        X, y = load_table(source, TABLES["tuning"][source])
        clean_model = tl.ProjectionPursuitRegressor().fit(X, y)
        decreases = []
        for name in X.select_dtypes("number"):
            row = rng.choice(np.flatnonzero(X[name].abs() > 0))
            corrupted = X.copy()
            corrupted.loc[row, name] *= 1000
            model = tl.ProjectionPursuitRegressor().fit(corrupted, y)
            others = X.drop(row), y.drop(row)
            decreases.append(clean_model.score(*others) - model.score(*others))
        rows.append({"table": source, "mean": np.mean(decreases), "largest": max(decreases)})
    report("The decrease in R^2 on the other rows", rows)


if __name__ == "__main__" and has_r("carData", "mlbench", "modeldata", "TH.data"):
    warnings.simplefilter("ignore", UserWarning)  # Folds lack rare categories.
    for part in sys.argv[1:] or [*TABLES, "outliers"]:
        if part == "outliers":
            measure_outliers()
        else:
            compare_on_tables(part)
