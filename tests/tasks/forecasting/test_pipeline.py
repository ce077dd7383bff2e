"""Forecasting end to end: from a table to dated forecasts."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from pandas.testing import assert_frame_equal, assert_series_equal

import heedful
from heedful import UserError
from heedful.tasks.forecasting import plots
from heedful.tasks.forecasting.data import ett
from heedful.tasks.forecasting.intervals import LEVELS

QUICK = ("trainer.max_steps=12", "model.ensemble=1", "logger.tensorboard=false")
ORDERED = ["lower_95", "lower_80", "median", "upper_80", "upper_95"]
APPROXIMATELY = {"rtol": 1e-3, "check_names": False}
NAMES = ["=北京 $a_$", "[red]b"]


def generate_noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


def build_frame(values, frequency="D", start="2020-01-01"):
    dates = pd.date_range(start, periods=len(values), freq=frequency)
    return pd.DataFrame({"date": dates, "sales": values})


def generate_weekly(rows, seed=0):
    return 1000 + np.resize([0, 10, 20, 30, 40, 200, 300], rows) + 10 * generate_noise(rows, seed)


def build_shops(rows):
    frames = [
        build_frame(generate_weekly(rows, i) * 10**i).assign(shop=name)
        for i, name in enumerate(NAMES)
    ]
    return pd.concat(frames)


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "shops.csv"
    build_shops(300).to_csv(file, index=False)
    recipe = ("experiment=forecast", f"data.file={file}", "data.horizon=7")
    return train(
        *recipe, "data.validation_rows=140", "trainer.max_steps=60", "model.ensemble=2", plots=True
    )


@pytest.fixture(scope="module")
def sine(train):
    return train("experiment=sine", "data.points=4000", "trainer.max_steps=200", plots=True)


@pytest.fixture
def train_briefly(train):
    """Train on a data frame for a few steps."""
    return lambda frame, *overrides: train(*QUICK, *overrides, frame=frame)


@pytest.mark.slow
def test_sine_nears_the_noise_floor_and_is_scored_beside_the_naive_forecast(sine):
    wave = np.sin(2 * np.pi * np.arange(4000) / 62.83)
    added = np.random.default_rng(0).normal(0, 0.1, 4000)
    scores = sine.metrics
    assert scores["test/noise_floor"] == pytest.approx(np.mean(added[-400:] ** 2))
    assert scores["test/naive_mse"] == pytest.approx(np.mean(np.diff(wave + added)[-400:] ** 2))
    assert scores["test/mse"] < 1.2 * scores["test/noise_floor"]
    plot_names = {path.stem for path in (sine / "plots").iterdir()}
    assert plot_names >= {"data", "loss", "test", "forecast"}


def load_data(*overrides):
    return heedful.instantiate(*overrides)[1]


def test_generated_data_has_its_periods_and_its_trend():
    keys = ("data.periods=[20,50]", "data.trend=0.01", "data.points=1000", "data.noise=0")
    values = load_data("experiment=sine", *keys).table.series[0].values
    strengths = abs(np.fft.rfft(values - 0.01 * np.arange(1000)))
    assert np.flatnonzero(strengths > 1).tolist() == [1000 // 50, 1000 // 20]


def test_sine_classic_is_the_textbook_model(train):
    scores = train("experiment=sine_classic", "trainer.max_steps=1").metrics
    layer = 4 * (64 * 64 + 64) + (64 * 128 + 128) + (128 * 64 + 64) + 2 * 2 * 64
    assert scores["model/parameters"] == 2 * 64 + 50 * 64 + 2 * layer + 50 * 64 + 1


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["sine", "sine_classic", "ett", "forecast"])
def test_layers_and_heads_propagate_to_the_network(recipe):
    def run_network(*keys):
        model = f"model={recipe.replace('cast', 'caster')}"
        module, datamodule = heedful.instantiate("experiment=sine", "data.points=999", model, *keys)
        torch.manual_seed(0)
        for parameter in module.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        size = sum(parameter.numel() for parameter in module.parameters())
        return size, module.eval()(torch.randn(1, datamodule.config.data.window))

    size, output = run_network()
    deeper, other = run_network("model.layers=3"), run_network("model.heads=1")
    assert deeper[0] > size == other[0] and not output.allclose(other[1])


def test_the_forecast_has_future_dates_and_the_users_units(run, cli):
    status, text, messages = cli("forecast", run)
    result = pd.read_csv(io.StringIO(text), parse_dates=["time"])
    assert status == 0 and "is made by" in messages
    assert list(result)[:3] == ["time", "series", "forecast"]
    assert list(result["series"].unique()) == [f"'{NAMES[0]}", NAMES[1]]
    actual = build_shops(307).groupby("shop", sort=False).tail(7)
    assert result["time"].tolist() == actual["date"].tolist()
    np.testing.assert_allclose(result["forecast"], actual["sales"], rtol=0.04)
    assert (np.diff(result[ORDERED]) >= 0).all()


def test_the_baselines_scores_equal_a_plain_loop(run):
    rows, errors, scaled = run.config["data"]["test_rows"], [], []
    for _, shop in build_shops(300).groupby("shop"):
        y = shop["sales"].to_numpy()
        for origin in range(300 - rows, 300 - 7 + 1):
            errors.append(abs(y[origin : origin + 7] - y[origin - 7 : origin]))
            scaled.append(errors[-1] / abs(y[7:-rows] - y[: -rows - 7]).mean())
    assert run.metrics["test/windows"] == len(errors)
    assert run.metrics["test/seasonal_naive_mae"] == pytest.approx(np.mean(errors))
    assert run.metrics["test/seasonal_naive_mase"] == pytest.approx(np.mean(scaled))
    assert run.metrics["test/mae"] < np.mean(errors)
    assert 0.65 < run.metrics["test/coverage_80"] < 0.93


@pytest.mark.parametrize("values", [2000, 1 << 18])
def test_evaluate_repeats_the_scores_at_any_batch_size(run, sine, values, monkeypatch):
    monkeypatch.setattr("heedful.tasks.forecasting.data.windows.EVALUATION_BATCH_VALUES", values)
    for each in (run, sine):
        result = heedful.evaluate(each)
        expected = {key: value for key, value in each.metrics.items() if key.startswith("test/")}
        assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-5)


def test_evaluate_never_scores_rows_that_were_trained_on(run, cli):
    shutil.copytree(run / "model", "copy")
    for rows in (200, 300, 320):
        build_shops(rows).to_csv(f"{rows}.csv", index=False)
    for model, rows in ((run, 200), ("copy", 300)):
        status, _, message = cli("evaluate", model, f"data.file={rows}.csv")
        assert status == 2 and "was trained on all" in message
    for model in (run, "copy"):
        assert heedful.evaluate(model, "data.file=320.csv")["test/windows"] == 2 * (20 - 7 + 1)
    assert "train a new one" in cli("evaluate", run, "data.horizon=9")[2]


@pytest.mark.parametrize("new_row_count", [1, 3, 7])
@pytest.mark.parametrize("has_history", [False, True])
def test_evaluate_scores_the_issued_forecast_on_new_rows(run, new_row_count, has_history):
    frame = build_shops(300 + new_row_count)
    is_new = frame["date"] > "2020-10-26"
    frame.loc[is_new, "sales"] *= 3
    frame[is_new | has_history].to_csv("new.csv", index=False)
    issued = heedful.load(run).forecast().groupby("series").head(new_row_count)
    scores = heedful.evaluate(run, "data.file=new.csv")
    errors = issued["median"].to_numpy() - frame["sales"][is_new].to_numpy()
    assert scores["test/mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    assert scores["test/bias"] == pytest.approx(-2 / 3, abs=0.02)
    assert scores["first_time"] == "2020-10-27" and scores["test/coverage_95"] == 0
    assert scores["last_time"] == str(frame["date"].max().date())


def test_new_rows_are_appended_to_the_history(run):
    frame, predictor = build_shops(303), heedful.load(run)
    assert_frame_equal(predictor.forecast(frame.groupby("shop").tail(3)), predictor.forecast(frame))


def test_a_model_directory_holds_no_rows(run, cli):
    shutil.copytree(run / "model", "copy")
    names = {path.name for path in Path("copy").iterdir()}
    assert names == {"model.json", "scaler.json", "weights.safetensors"}
    assert Path("copy/scaler.json").read_text().strip() == "{}"
    status, _, message = cli("forecast", "copy")
    assert status == 2 and "MODEL FILE" in message


def test_backtest_files_give_the_test_scores(run):
    backtest = pd.read_csv(run / "backtest.csv", parse_dates=["origin", "time"])
    assert list(backtest)[:6] == ["origin", "time", "series", "actual", "forecast", "median"]
    assert set((backtest["time"] - backtest["origin"]).dt.days) == set(range(1, 8))
    actual = build_shops(300).set_index("date").query("shop == '[red]b'")["sales"]
    rows = backtest[backtest["series"] == NAMES[1]]
    np.testing.assert_allclose(rows["actual"], actual[rows["time"]])
    errors = (backtest["median"] - backtest["actual"]).abs()
    assert errors.mean() == pytest.approx(run.metrics["test/mae"], rel=1e-3)
    bias = backtest["forecast"].sum() / backtest["actual"].sum() - 1
    assert bias == pytest.approx(run.metrics["test/bias"], abs=1e-5)
    scores = pd.read_csv(run / "backtest_scores.csv", index_col="series")
    assert_series_equal(scores["mae"], errors.groupby(backtest["series"]).mean(), **APPROXIMATELY)


def test_other_horizons_quantiles_and_the_total(run, cli):
    predictor = heedful.load(run)
    default = predictor.forecast()
    for horizon in (3, 16):
        frame = predictor.forecast(horizon=horizon).groupby("series").head(7)
        expected = default.groupby("series").head(horizon)
        assert_frame_equal(frame.reset_index(drop=True), expected.reset_index(drop=True))
    options = ("--horizon", 16, "--quantiles", "0.1,0.3", "--total", "--plot", "plot.svg")
    text = cli("forecast", run, *options, "--plot-series", NAMES[1])[1]
    frame = pd.read_csv(io.StringIO(text)).set_index("series")
    assert frame["quantile_0.1"].equals(frame["lower_80"])
    assert frame["quantile_0.3"].between(frame["lower_80"], frame["median"]).all()
    assert frame["shop"][NAMES[1]].tolist() == [NAMES[1]] * 16
    actual = build_shops(316).groupby("date")["sales"].sum()[-16:]
    np.testing.assert_allclose(frame["forecast"]["total"], actual, rtol=0.05)
    for option, value in (("--horizon", 0), ("--quantiles", 5), ("--plot-series", "c")):
        assert cli("forecast", run, option, value)[0] == 2


def test_a_copied_model_forecasts_from_the_end_of_a_newer_table(run, cli):
    shutil.copytree(run / "model", "copy")
    model = heedful.load("copy")
    assert_frame_equal(heedful.load(run).forecast(), model.forecast(build_shops(300)))
    build_shops(330).to_csv("newer.csv", index=False)
    assert cli("forecast", "copy", "newer.csv", "--output", "out.csv", "--plot", "p.svg")[0] == 0
    written, direct = pd.read_csv("out.csv"), model.forecast(build_shops(330))
    assert written["time"][0] == "2020-11-26"
    np.testing.assert_allclose(written["forecast"], direct["forecast"], rtol=1e-5)
    alone = model.forecast(build_shops(330)[:330].set_index("date")["sales"])
    np.testing.assert_allclose(alone["forecast"], direct["forecast"][:7], rtol=1e-6)
    with pytest.raises(UserError, match="steps of D"):
        model.forecast(build_frame(generate_weekly(50), "MS").assign(shop="a"))
    with pytest.raises(UserError, match="no option"):
        model.forecast(build_shops(50), window=3)


def test_attention_is_drawn_for_the_last_window(run, cli):
    weights, queries, _ = heedful.load(run).attention()["encoder"]
    assert weights.shape == (1, 2, 7, 7) and queries[-2:] == ["t-1", "t+1"]
    np.testing.assert_allclose(weights.sum(-1), 1, rtol=1e-5)
    assert cli("attention", run)[1].strip().endswith("attention_encoder.png")


def test_the_test_plot_has_the_first_hundred_points(sine, tmp_path, monkeypatch):
    lines = []
    monkeypatch.setattr("matplotlib.axes.Axes.plot", lambda _, *a, **k: lines.append(a))
    splits = load_data("experiment=sine", "data.points=4000").splits
    plots.plot_test(tmp_path / "test.png", heedful.load(sine).model, splits, ["sine"])
    (steps, actual), (_, prediction, style) = lines
    assert list(steps) == list(range(3600, 3700)) and style == "--"
    assert np.mean((actual - prediction) ** 2) < 0.02


def test_test_rows_affect_neither_the_scored_model_nor_its_scaler_but_the_final_one(train_briefly):
    values = generate_weekly(100)
    values[78:93] = np.nan  # a gap that ends where the test rows begin
    changed = values.copy()
    changed[93:] *= 5
    keys = ("data.horizon=7", "data.validation_rows=28", "data.test_rows=7")
    a, b = (train_briefly(build_frame(x), *keys) for x in (values, changed))
    for name in ("weights.safetensors", "scaler.json", "model.json"):
        assert (a / "backtest" / name).read_bytes() == (b / "backtest" / name).read_bytes()
    assert a.metrics["test/naive_mae"] == pytest.approx(abs(values[93:] - values[77]).mean())
    weights = [(each / "model" / "weights.safetensors").read_bytes() for each in (a, b)]
    assert weights[0] != weights[1]


def test_only_the_final_blend_is_fitted_on_the_test_rows(train_briefly):
    values = 100 + 3 * np.arange(120.0)  # the trend ends where the test rows begin
    values[90:] = values[89] + 3 * (np.arange(30) % 2)
    keys = ("data.horizon=3", "data.validation_rows=6", "data.test_rows=30", "trainer.max_steps=0")
    run = train_briefly(build_frame(values), *keys)
    assert heedful.load(run / "backtest").method == "exponential smoothing"
    assert "smoothing" not in heedful.load(run).model.metadata.blend.weights
    assert "validation rows: exponential smoothing" in (run / "train.log").read_text()


def test_a_point_after_the_window_changes_no_forecast(run):
    model, forecasts = heedful.load(run).model, []
    for jump in (0, -1e6):
        frame = build_shops(300)
        frame.loc[frame["date"] >= "2020-10-07", "sales"] += jump  # row 280
        frame.to_csv("shops.csv", index=False)
        test = load_data("experiment=forecast", "data.file=shops.csv", "data.horizon=7").splits.test
        forecast = model.predict(test, np.flatnonzero(test.origins <= 280))
        forecasts.append([forecast.mean, *(x for n in LEVELS for x in forecast.get_bounds(n))])
    assert len(forecasts[0][0]) and np.array_equal(*forecasts)


def test_series_with_a_common_end_are_split_on_one_date_and_ended_ones_are_left_out(
    train_briefly, cli
):
    with_gaps = build_frame(generate_weekly(200)).drop(index=[50, 51, 199])
    frames = {
        "a": build_frame(generate_weekly(200)),
        "b": build_frame(generate_weekly(200))[60:],
        "gaps": with_gaps,
    }
    frames |= {
        "ended": build_frame(generate_weekly(190)),
        "empty": build_frame(np.append(generate_weekly(90), [np.nan] * 110)),
    }
    frame = pd.concat(frames, names=["shop"]).reset_index(0)
    run = train_briefly(frame, "data.horizon=7", "data.test_rows=21", "data.validation_rows=21")
    backtest = pd.read_csv(run / "backtest.csv")
    first_times = backtest.groupby("series")["time"].min().to_dict()
    assert first_times == dict.fromkeys(["a", "b", "gaps", "ended"], "2020-06-28")
    _, text, message = cli("forecast", run)
    first_times = pd.read_csv(io.StringIO(text)).groupby("series")["time"].min().to_dict()
    assert first_times == dict.fromkeys(["a", "b", "gaps"], "2020-07-19")
    assert "'ended' (2020-07-08)" in message and "'empty' (2020-03-30)" in message


def test_series_with_their_own_spans_continue_from_their_own_ends(run):
    frame = pd.concat(
        build_frame(generate_weekly(rows)).assign(shop=f"s{rows}") for rows in (60, 70, 80)
    )
    first_times = heedful.load(run).forecast(frame).groupby("series")["time"].min()
    assert (first_times - pd.Timestamp("2020-01-01")).dt.days.tolist() == [60, 70, 80]
    with pytest.raises(UserError, match="end on the same step"):
        heedful.load(run).forecast(frame, total=True)


def test_intermittent_demand_is_forecast_by_its_expected_value(train_briefly):
    random = np.random.default_rng(0)
    sales = (random.random((20, 300)) < 0.2) * random.integers(1, 10, (20, 300))
    frame = pd.concat(build_frame(row).assign(item=f"i{index}") for index, row in enumerate(sales))
    run = train_briefly(frame, "data.horizon=14", "trainer.max_steps=60")
    forecast = heedful.load(run).forecast()
    assert forecast["forecast"].mean() == pytest.approx(1, rel=0.15)
    assert forecast["median"].mean() < 0.5 and abs(run.metrics["test/bias"]) < 0.15


def test_days_without_a_row_are_zero_in_a_summed_log(train_briefly):
    log = build_frame(np.full(360, 3))[np.random.default_rng(0).random(360) < 0.3]
    run = train_briefly(log, "data.frequency=D", "data.aggregate=sum", "data.horizon=28")
    assert heedful.load(run).forecast()["forecast"].mean() == pytest.approx(0.9, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "window_count"),
    [("limit_test_batches=0", None), ("limit_test_batches=2", 10), ("fast_dev_run=true", 5)],
)
def test_trainer_limits_apply_to_the_backtest(train_briefly, monkeypatch, override, window_count):
    monkeypatch.setattr("heedful.tasks.forecasting.data.windows.EVALUATION_BATCH_VALUES", 1250)
    run = train_briefly(build_frame(generate_weekly(200)), "data.horizon=2", f"trainer.{override}")
    assert run.metrics.get("test/windows") == window_count


def test_zero_steps_score_and_save_the_initial_network(train_briefly):
    run = train_briefly(build_frame(generate_weekly(100)), "data.horizon=7", "trainer.max_steps=0")
    assert run.metrics["train/steps"] == 0 and run.metrics["test/mae"] < 30
    assert len(heedful.load(run).forecast()) == 7


def test_share_prices_fall_back_to_the_last_value_on_trading_days(train_briefly):
    prices = build_frame(100 + generate_noise(600).cumsum(), "B", "2021-01-04")
    run = train_briefly(prices[::-1], "data.horizon=5")  # newest first
    result = heedful.load(run).forecast()
    assert result["time"].tolist() == list(pd.bdate_range("2023-04-24", periods=5))
    assert (result["forecast"] == prices["sales"].iloc[-1]).all()
    expected_widths = 2 * 1.28 * generate_noise(600).std() * np.sqrt(np.arange(1, 6))
    widths = result["upper_80"] - result["lower_80"]
    assert widths.to_numpy() == pytest.approx(expected_widths, rel=0.3)
    assert run.metrics["test/mae"] == run.metrics["test/naive_mae"]
    assert "made by the naive forecast" in (run / "train.log").read_text()


def test_a_loss_to_a_baseline_is_reported(train_briefly):
    run = train_briefly(
        build_frame(np.arange(100.0)), "data.horizon=3", "model.blend=false", "optimizer.lr=0"
    )
    assert "It LOSES to the naive forecast" in (run / "train.log").read_text()


def test_three_years_of_months_are_enough(train_briefly):
    months = np.arange(48)
    values = 100 + months + 20 * np.sin(months * np.pi / 6)
    result = heedful.load(
        train_briefly(build_frame(values[:36], "ME"), "data.horizon=12")
    ).forecast()
    assert result["time"].tolist() == list(pd.date_range("2023-01-31", periods=12, freq="ME"))
    np.testing.assert_allclose(result["forecast"], values[36:], rtol=0.05)


def test_flat_incomplete_and_tiny_series_give_finite_forecasts_that_keep_their_sign(train_briefly):
    falling = np.maximum(80 - np.arange(80) + generate_noise(80), 0)
    columns = {
        "flat": np.full(80, 3.0),
        "zero": np.zeros(80),
        "falling": falling,
        "signed": falling - 10,
        "gaps": np.where(np.arange(80) % 9 < 4, np.nan, 5 + generate_noise(80)),
        "ended": np.where(np.arange(80) < 20, 1e12 + generate_noise(80), np.nan),
        "new": np.where(np.arange(80) < 79, np.nan, 2),
    }
    run = train_briefly(
        pd.DataFrame(columns), f"data.target=[{','.join(columns)}]", "data.horizon=6"
    )
    result = heedful.load(run).forecast().set_index("series")
    assert np.isfinite(result[ORDERED]).all(axis=None)
    assert (result["time"].groupby("series").min() == 80).all()
    assert result.drop("signed")[ORDERED].min(axis=None) >= 0 > result["lower_95"]["signed"].min()
    np.testing.assert_allclose(result["forecast"]["flat"], 3, rtol=0.01)


def test_step_numbers_continue(run):
    frame = pd.DataFrame(
        {"step": np.arange(10, 510, 10), "sales": generate_weekly(50), "shop": "a"}
    )
    result = heedful.load(run).forecast(frame, time="step")
    assert result["time"].tolist() == list(range(510, 580, 10))


@pytest.mark.slow
def test_a_frame_is_kept_with_its_run_and_can_be_inspected(train_briefly):
    frame = build_frame(generate_weekly(60)).set_index("date").astype(object)
    frame.iloc[5] = "n/a"
    assert heedful.inspect(frame=frame)["missing"] == 1
    assert heedful.reproduce(train_briefly(frame, "data.horizon=2")).agrees


@pytest.mark.slow
def test_a_sweep_keeps_one_copy_of_a_frame_and_none_if_it_is_refused(tmp_path):
    frame, directory = build_frame(generate_weekly(60)), tmp_path / "销量, 1"
    common = (*QUICK, f"hydra.sweep.dir='{directory}'")
    with pytest.raises(UserError, match="at least 80 rows"):
        heedful.sweep(*common, "data.horizon=2,40", frame=frame)
    sweep = heedful.sweep(*common, "data.horizon=2,3", frame=frame)
    assert sweep.labels == {"0": "data.horizon=2", "1": "data.horizon=3"}
    assert [len(heedful.load(run).forecast()) for run in sweep] == [2, 3]
    assert list(directory.rglob("data.parquet")) == [directory / "data.parquet"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "data.horizon=12"),
        (["data.horizon=40"], "at least 80 rows"),
        (["data.horizon=20000"], "10000"),
        (["data.horizon=5", "data.test_rows=70"], "No series has"),
        (["data.horizon=5", "data.target=nothing"], "nothing"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_directory(overrides, message, cli, tmp_path):
    build_frame(generate_weekly(60)).to_csv("t.csv", index=False)
    recipe = ("experiment=forecast", "data.file=t.csv", "hydra.run.dir=run")
    status, _, output = cli("train", *recipe, *overrides)
    assert (status, len(output.splitlines())) == (2, 1) and message in output
    assert not (tmp_path / "run").exists()


def test_inspect_shows_the_split(cli):
    build_frame(generate_weekly(144), "MS").to_csv("t.csv", index=False)
    summary = cli("inspect", "experiment=forecast", "data.file=t.csv", "data.horizon=12")[1]
    expected = {"rows": 144, "season": 12, "validation_rows": 24, "test_rows": 12}
    assert yaml.safe_load(summary).items() >= expected.items()


def test_forecast_imports_no_lightning(run, spawn):
    process = spawn("forecast", run, prefix=["-X", "importtime"])
    imported = process.communicate()[1]
    assert process.returncode == 0 and " pandas" in imported and "lightning" not in imported


@pytest.mark.slow
def test_ett_follows_the_published_protocol(real_data, train):
    scores = train(
        "experiment=ett", "model.width=2", *QUICK, "trainer.val_check_interval=12"
    ).metrics
    assert scores["test/windows"] == 7 * (2880 - 96 + 1)
    result = [scores[f"test/{a}naive_{b}"] for a in ("", "seasonal_") for b in ("mse", "mae")]
    assert result == pytest.approx([1.294, 0.713, 0.512, 0.433], abs=5e-4)


@pytest.mark.slow
def test_airline_passengers_beat_seasonal_naive_with_all_defaults(real_data, train):
    frame = pd.read_csv(real_data / "tables" / "airline-passengers.csv")
    result = heedful.load(train("data.horizon=12", frame=frame[:-12])).forecast()
    actual = frame["Passengers"].to_numpy()
    naive = abs(actual[-12:] - actual[-24:-12]).mean()
    assert abs(result["forecast"] - actual[-12:]).mean() < 0.6 * naive


def test_ett_at_15_minutes_has_four_times_as_many_rows_in_each_split(monkeypatch, tmp_path):
    times = pd.date_range("2016-07-01", periods=58_000, freq="15min", name="date")
    pd.DataFrame(1.5, times, ett.COLUMNS).to_parquet(path := tmp_path / "ETTm1.parquet")
    monkeypatch.setattr(ett, "fetch_ett_file", lambda name: path)
    splits = load_data("experiment=ett", "data.name=ETTm1").splits
    stops = [windows.stops[0] for windows in (splits.train, splits.validation, splits.test)]
    assert stops == [4 * 8640, 4 * 11_520, 4 * 14_400]


def test_a_series_that_has_been_zero_for_three_weeks_is_forecast_as_zero(run):
    frames = {str(n): build_frame(np.append(generate_weekly(60), np.zeros(n))) for n in (6, 21)}
    frame = pd.concat(frames, names=["shop"]).reset_index(0).replace({"6": "paused", "21": "ended"})
    totals = heedful.load(run).forecast(frame).groupby("series")["forecast"].sum()
    assert totals["ended"] == 0 < totals["paused"]
