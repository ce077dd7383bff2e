"""Covariates, calendar features and holidays, from the table to the forecast."""

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import heedful
from heedful import UserError
from heedful.data.tables.calendars import Calendar
from heedful.tasks.forecasting.data.calendar_features import CalendarFeatures
from heedful.transformer.masked_forecaster import Features, MaskedForecaster

DAYS = pd.date_range("2022-01-01", "2025-01-31")
FESTIVALS = pd.to_datetime(["2022-02-01", "2023-01-22", "2024-02-10", "2025-01-29"])
KEYS = ("data.target=sales", "data.horizon=14", "model.ensemble=1", "logger.tensorboard=false")


def generate_sales():
    """Promotions double the sales, and so do the five days before the Spring Festival."""
    random, frames = np.random.default_rng(0), []
    lead_up = FESTIVALS.repeat(5) - pd.to_timedelta(np.tile(range(1, 6), 4), unit="D")
    for shop, level in (("a", 100), ("b", 1000)):
        event = random.choice(["none", "promotion", "fair"], len(DAYS), p=[0.7, 0.2, 0.1])
        mean = level * (1 + (event == "promotion")) * (1 + DAYS.isin(lead_up))
        columns = {"date": DAYS, "shop": shop, "sales": random.normal(1, 0.03, len(DAYS)) * mean}
        frames.append(pd.DataFrame(columns | {"event": event, "noise": random.random(len(DAYS))}))
    return pd.concat(frames, ignore_index=True)


SALES = generate_sales()
IS_PLANNED = SALES["date"] > DAYS[-15]
PLAN = SALES.assign(sales=SALES["sales"].mask(IS_PLANNED))


@pytest.fixture(scope="module")
def run(train):
    keys = ("data.holidays=CN", "data.window=28", "trainer.max_steps=200", "optimizer.lr=0.015")
    return train(*KEYS, *keys, frame=PLAN)


def test_a_plan_and_holidays_propagate_to_the_forecast(run):
    forecast = heedful.load(run).forecast()
    errors = forecast["forecast"] / SALES["sales"][IS_PLANNED].to_numpy() - 1
    assert errors.abs().mean() < 0.1  # without either input, it is above 0.25
    importance = pd.read_csv(run / "covariate_importance.csv", index_col=0)["error_increase"]
    assert importance["event"] > 1 and abs(importance["noise"]) < 0.1


def test_categories_are_matched_by_label_in_a_newer_table(run):
    predictor = heedful.load(run)
    recent = PLAN[PLAN["date"] > DAYS[-100]]
    with_new_label = recent.assign(event=recent["event"].mask(recent["date"] == DAYS[-99], "ad"))
    assert_frame_equal(predictor.forecast(with_new_label), predictor.forecast())
    new_rows = PLAN[PLAN["date"] > DAYS[-17]].replace({"event": {"fair": "none"}})
    whole_table = pd.concat([PLAN[PLAN["date"] <= DAYS[-17]], new_rows])
    assert_frame_equal(predictor.forecast(new_rows), predictor.forecast(whole_table))


def test_a_missing_future_value_is_named(run):
    predictor = heedful.load(run)
    with pytest.raises(UserError, match="'noise' has no value for 2025-01-30 in the series 'a'"):
        predictor.forecast(PLAN.assign(noise=PLAN["noise"].mask(PLAN["date"] == DAYS[-2])))
    with pytest.raises(UserError, match="'event' has no value for 2025-02-01"):
        predictor.forecast(horizon=15)


def test_inferred_covariates_that_do_not_cover_the_horizon_are_ignored():
    summary = heedful.inspect(*KEYS, frame=PLAN[PLAN["date"] <= DAYS[-14]])
    assert summary["ignored_columns"] == ["event", "noise"] and "future_covariates" not in summary
    with pytest.raises(UserError, match=r"require model\.tokens=masked"):
        heedful.inspect(*KEYS, "model.tokens=phases", "data.past_covariates=noise", frame=PLAN)


def test_no_past_covariate_and_no_scaling_sees_the_future():
    batches, origin = [], len(DAYS) - 40
    for changes_future in (False, True):
        frame = SALES.assign(visits=SALES["noise"])
        is_changed = (frame["date"] >= DAYS[origin]) & changes_future
        frame.loc[is_changed, ["sales", "visits", "event"]] = -1e6, 1e6, "fair"
        frame.loc[is_changed & (frame["date"] >= DAYS[origin + 14]), "noise"] = 1e6
        frame.to_parquet("sales.parquet")
        keys = ("data.past_covariates=[visits,event]", "data.future_covariates=noise")
        _, data = heedful.instantiate(
            "experiment=forecast", "data.file=sales.parquet", *KEYS, *keys
        )
        batch = data.splits.test.collate(np.flatnonzero(data.splits.test.origins <= origin))
        batches.append([batch.window, batch.loss_weight, *batch.features])
    assert len(batches[0][0]) > 0
    assert_close(*batches, atol=0, rtol=0)


def test_a_monthly_step_knows_which_month_has_the_spring_festival():
    months = pd.date_range("2023-01-01", periods=26, freq="MS")
    features = CalendarFeatures.choose(Calendar("MS"), months, 3, True, "CN")
    column = 2 * next(i for i, name in enumerate(features.holiday_names) if "Spring" in name)
    shares = features.encode(months)[0][:, column]
    assert months[shares > 0].strftime("%Y-%m").tolist() == ["2023-01", "2024-02", "2025-01"]


def test_a_warm_start_has_the_earlier_weights_and_is_scored_on_new_rows_only(run, train):
    keys = ("data.horizon=14", "data.target=sales", f"model.start_from={run}", "data.test_rows=14")
    same = train(*keys, "trainer.max_steps=0", frame=PLAN)
    assert_frame_equal(heedful.load(same).forecast(), heedful.load(run).forecast())
    assert "test/mae" not in same.metrics
    newer = train(*keys, "trainer.max_steps=2", frame=SALES)
    assert newer.metrics["test/windows"] == 2
    for override, message in (("data.horizon=3", "horizon=14"), ("model.width=8", "cannot change")):
        with pytest.raises(UserError, match=message):
            train(*keys, override, frame=PLAN)


def build_random_network():
    sizes = {"numeric_count": 3, "covariate_count": 1, "category_count": 4, "width": 8, "heads": 2}
    network = MaskedForecaster(23, 9, season=2, patch=4, shortcut=3, dropout=0, **sizes).double()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return network


def generate_inputs():
    numbers, categories = torch.randn(4, 32, 3), torch.randint(5, (4, 32, 2))
    return 10 + torch.randn(4, 23).double(), Features(numbers, categories, torch.zeros(4, 1))


def test_a_masked_forecast_follows_the_units_and_ignores_its_batch():
    network, (window, features) = build_random_network().eval(), generate_inputs()
    outputs = network(window, features)
    assert outputs.shape == (4, 9, 6) and (outputs[..., :5].diff() >= 0).all()
    assert_close(network(window[2:3], Features(*(x[2:3] for x in features))), outputs[2:3])
    rescaled = network(1000 * window - 7, features._replace(zero=features.zero - 7))
    assert_close(rescaled, 1000 * outputs - 7, rtol=1e-3, atol=0)


def test_each_window_trains_one_member_of_an_ensemble():
    keys = ("experiment=sine", "data.points=600", "model.ensemble=3", "data.batch_size=2")
    module, data = heedful.instantiate(*keys)
    assert len(data.splits.train.make_batches(None)[0]) == 3 * 2
    batch = data.splits.train.collate(np.array([1, 4]), seed=(0, 1, 1))
    module.compute_loss(batch).backward()
    members = module.network.members
    assert [bool(member.head.bias.grad.any()) for member in members] == [False, False, True]
    for member in members:
        torch.nn.init.normal_(member.head.weight)
    assert_close(module(batch.window), sum(member(batch.window) for member in members) / 3)


def test_regression_recovers_a_linear_effect_and_is_saved_with_the_model(train):
    prices = np.random.default_rng(0).random(len(DAYS))
    sales = 50 - 20 * prices + 5 * (DAYS.day_of_week == 5)
    plan = pd.DataFrame({"date": DAYS, "sales": sales, "price": prices})
    plan.loc[len(DAYS) - 14 :, "sales"] = np.nan
    run = train(*KEYS, "data.window=56", "trainer.max_steps=0", frame=plan)
    predictor = heedful.load(run)
    assert predictor.model.metadata.blend.weights["regression"] > 0.9
    np.testing.assert_allclose(predictor.forecast()["median"], sales[-14:], atol=2)
    assert heedful.evaluate(run)["test/mae"] == pytest.approx(run.metrics["test/mae"], rel=1e-5)
